# Li and others (2016), literally. Every setting that moves a result is pinned.
use: {data: cwru_all_loads_4, image: spectrum, model: twodpca, split: time}
window: {resample: true, sample_rate: 12000, length: 1024, overlap: 0.5, test_hop: null, test_count: 100, first_samples: null}
split: {train: 0.3, validation: 0, column: load_hp, train_groups: [0], shots: 10}
image: {shape: [420, 560], filled: false, thick: false, decibels: null, segment: null}
model: {components: 10, variance: null}
loader: {batch_size: 100}
when:
  model=pca:
    model: {variance: 0.9}
  image=amplitudes:
    image: {absolute: true}
