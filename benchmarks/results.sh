#!/usr/bin/env bash
# Runs the experiments behind the docs' accuracy figures, into results/. Run it again to resume.
#
# CWRU's recordings and the weights are downloaded, unless these name copies:
#   CWRU        a directory of CWRU files
#   MANIFEST    a table from benchmarks/cwru_manifest.py, for the runs across loads
#   SQUEEZENET, ALEXNET    files of weights; set RANDOM_DENSE=true if AlexNet's lacks the dense layers
# Other machines are skipped, unless these name their recordings:
#   SPEEDS      a manifest for each rig, with spaces between them (docs/accuracy.md, "Other speeds")
#   FAULTS      one manifest of all machines (docs/accuracy.md, "Unknown faults")
#   VERDICTS    manifests, with spaces between them (checkpoints/README.md)
#   RUNS        a directory of runs to failure (docs/monitoring.md)
set -euo pipefail

one_load=("data.root=${CWRU:-null}")
all_loads=("${one_load[@]}" "data.manifest=${MANIFEST:-null}")
weights() { if [ "$1" = alexnet ]; then echo "${ALEXNET:-imagenet}"; else echo "${SQUEEZENET:-imagenet}"; fi; }
both=("squeezenet.weights=$(weights squeezenet)" "alexnet.weights=$(weights alexnet)")
run() { python -m "bearing.$2" "${@:3}" "output_dir=results/$1"; }
measure() { python -m "benchmarks.$2" "${@:3}" | tee "results/$1.txt"; }
mkdir -p results

# docs/accuracy.md
for end in drive fan; do
  for model in squeezenet alexnet; do
    run "${end}_10_$model" crossvalidate "experiment=cwru_${end}_end_10" "model=$model" \
      "model.weights=$(weights $model)" "${one_load[@]}"
  done
  run "${end}_550" crossvalidate "data=cwru_${end}_end_10" recipe=short_windows \
    "recipe=short_windows image=waveform" "${one_load[@]}"
done

loaded=(data=cwru_loaded_10 window.test_hop=256 seeds=3 "${all_loads[@]}")
run across_loads crossvalidate "${loaded[@]}" column=load_hp mode=train_on
run under_noise crossvalidate "${loaded[@]}" test.noise_db=-4
run unseen_bearings reproduce unseen_bearings draws=20 "${one_load[@]}"

for rig in ${SPEEDS:-}; do
  name=$(basename "$rig" .csv)
  speeds=("data.manifest=$rig" column=rpm mode=train_on)
  run "speeds_$name" crossvalidate "${speeds[@]}" seeds=3 recipe=robust \
    "recipe=robust image.use_speed=false window.about_revolutions=null name=robust without rpm" \
    "recipe=recurrence_across_speeds model.weights=$(weights squeezenet)"
  run "speeds_${name}_one_seed" crossvalidate "${speeds[@]}" recipe=spectra_across_speeds \
    "recipe=image=spectrum model=twodpca" recipe=wdcnn
done
if [ -n "${FAULTS:-}" ]; then
  measure unknown_faults unknown_faults "$FAULTS"
  measure unknown_faults_by_time unknown_faults "$FAULTS" split=time
fi
if [ -n "${VERDICTS:-}" ]; then
  read -ra tables <<< "$VERDICTS"
  measure across_bearings unseen_bearings results/across_bearings "${tables[@]}" --weights "$(weights squeezenet)"
  measure adaptation adaptation "${tables[@]}" --seeds 1 --epochs 3 loader.epoch_size=1280 loader.batch_size=32
fi

# docs/papers.md
run spectrum_images reproduce spectrum_images "${all_loads[@]}"
run spectrum_scans reproduce spectrum_scans "${all_loads[@]}"
run colour_tuned reproduce colour_tuned "${one_load[@]}" "${both[@]}"
run colour_recurrence reproduce colour_recurrence "${one_load[@]}" "${both[@]}" \
  "alexnet.random_dense=${RANDOM_DENSE:-false}"
run colour_variants reproduce colour_variants "${one_load[@]}" "${both[@]}"
for model in squeezenet alexnet; do
  network=("${one_load[@]}" "model=$model" "model.weights=$(weights $model)")
  run "data_$model" sweep learning_rate_data "${network[@]}"
  run "dropout_$model" sweep learning_rate_dropout trainer.max_epochs=3 "${network[@]}"
done

# checkpoints/README.md and docs/monitoring.md
if [ -n "${VERDICTS:-}" ]; then
  measure verdicts verdicts "${tables[@]}" --designations adi=62203 cwru=62205 hit=62205 paderborn=62203 uestc=62203 xjtu=6204
fi
measure monitoring runs_to_failure ${RUNS:+"$RUNS"}
