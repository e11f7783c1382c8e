import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

from bearing.models import twodpca
from bearing.models.twodpca import NearestNeighbour, ScatterAccumulator
from bearing.signal.spectrum import draw_spectrum


def fit_twodpca(train, labels, components, batch_size=3):
    model, scatter = (
        NearestNeighbour(labels.max() + 1, flatten=False, components=components),
        ScatterAccumulator(train.shape[1:], "cpu"),
    )
    batches = list(
        zip(torch.from_numpy(train).split(batch_size), torch.from_numpy(labels).split(batch_size), strict=True)
    )
    for images, _ in batches:
        scatter.add_images(images)
    model.fit_scatter(scatter.compute_matrix())
    model.fit_gallery(batches)
    return model


@pytest.mark.parametrize("per_class", [1, 2, 7])
@pytest.mark.parametrize("seed", range(4))
def test_twodpca_matches_the_published_distance(per_class, seed, monkeypatch):
    monkeypatch.setattr(twodpca, "GALLERY_CHUNK", 5)
    generator = np.random.default_rng(seed)
    train, test = (generator.integers(0, 256 if seed else 2, (n, 1, 9, 14), np.uint8) for n in (4 * per_class, 30))
    if seed == 3:  # Line plots take the sparse code path.
        train, test = (
            draw_spectrum(generator.random((len(images), 9)), shape=(99, 16))[:, None] for images in (train, test)
        )
    labels = np.repeat(np.arange(4), per_class)

    centred = train[:, 0] - train[:, 0].mean(axis=0)
    axes = np.linalg.eigh(sum(image.T @ image for image in centred))[1][:, -5:]
    distances = np.linalg.norm((test[:, 0] @ axes)[:, None] - train[:, 0] @ axes, axis=2).sum(axis=2)
    nearest = distances.reshape(30, 4, per_class).min(axis=2)

    logits = fit_twodpca(train, labels, 5)(torch.from_numpy(test)).numpy()
    assert np.allclose(np.exp(-logits / twodpca.DISTANCE_EXPONENT), nearest, rtol=1e-3)


@pytest.mark.parametrize(("count", "shape"), [(4, (1, 8, 8)), (24, (1, 8, 8)), (80, (1, 1, 20))])
def test_pca_matches_scikit_learn(count, shape):
    generator = np.random.default_rng(count)
    train, test = (generator.random((n, *shape), np.float32) for n in (count, 50))
    labels = np.arange(count) % 4
    pca = PCA(0.9, svd_solver="full").fit(train.reshape(count, -1))
    reference = KNeighborsClassifier(1).fit(pca.transform(train.reshape(count, -1)), labels)

    model = NearestNeighbour(4, flatten=True, variance=0.9)
    model.fit_pca(torch.from_numpy(train))
    model.fit_gallery([(torch.from_numpy(train), torch.from_numpy(labels))])
    assert model.axes.shape[1] == pca.n_components_
    assert (
        model(torch.from_numpy(test)).argmax(dim=1).tolist()
        == reference.predict(pca.transform(test.reshape(50, -1))).tolist()
    )


def test_identical_images_give_uniform_scores():
    images, labels = np.ones((4, 1, 6, 6), np.uint8), np.arange(4)
    flat = NearestNeighbour(4, flatten=True, variance=0.9)
    flat.fit_pca(torch.from_numpy(images))
    flat.fit_gallery([(torch.from_numpy(images), torch.from_numpy(labels))])
    for model in (fit_twodpca(images, labels, 3), flat):
        assert torch.allclose(model(torch.from_numpy(images)).softmax(dim=1), torch.tensor(0.25))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_gpu_and_cpu_give_the_same_labels(run_training):
    runs = [
        run_training("image=spectrum", "model=twodpca", f"trainer.accelerator={kind}")[1] for kind in ("cpu", "cuda")
    ]
    assert runs[0]["test"]["confusion"] == runs[1]["test"]["confusion"]


def test_neighbour_fraction_averages_the_nearest_distances_of_each_class():
    model = NearestNeighbour(2, flatten=True, neighbour_fraction=0.5)
    model.axes = torch.ones(1, 1)
    model.fit_gallery([(torch.tensor([1.0, 3, 50, 60, 4, 90]).view(-1, 1, 1, 1), torch.tensor([0, 0, 0, 0, 1, 1]))])
    distances = torch.exp(model(torch.zeros(1, 1, 1, 1)) / -10)
    assert distances[0].tolist() == pytest.approx([2, 4], abs=1e-3)
