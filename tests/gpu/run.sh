#!/usr/bin/env bash
# Builds every package offline, and checks the CUDA plugins on a real GPU.
#
#   tests/gpu/run.sh [build] [parity] [graphs] [benchmark] [devices] [sanitizer]
#
# With no stage named, all run. They always run in that order, and each is stopped after 8 minutes.
# The later ones use what `build` left in build/gpu. Each writes STAGE.log and STAGE.json there, or
# in the folder $RESULTS, and the benchmark also writes timings.json.
#
# $PYTHON (python3) needs the dependencies in core/pyproject.toml, pytest, hypothesis, pip,
# setuptools, scikit-build-core and pybind11. The first step names whatever is missing. $DATA may
# name the folder of a trained ResNet-20, which otherwise has random weights.
set -uo pipefail
cd "$(dirname "$0")/../.."

export PYTHON=${PYTHON:-python3} PYTHONUNBUFFERED=1
export WORK=$PWD/build/gpu
export RESULTS=${RESULTS:-$WORK}
export PYTHONPATH=$WORK/site${PYTHONPATH:+:$PYTHONPATH}
ALL_STAGES=(build parity graphs benchmark devices sanitizer)
STAGE_SECONDS=470

stage_build() {
  local package builds=()
  for package in core plugins/* plugin_cpu plugin_cuda plugin_cudagraph; do
    rm -rf "$WORK/wheels/$package" "$package/build"
    "$PYTHON" -m pip wheel --quiet --no-index --no-deps --no-build-isolation \
      --wheel-dir "$WORK/wheels/$package" "./$package" &
    builds+=($!)
  done
  for build in "${builds[@]}"; do wait "$build"; done
  rm -rf "$WORK/site"
  find "$WORK/wheels" -name '*.whl' -exec \
    "$PYTHON" -m pip install --quiet --no-index --no-deps --target "$WORK/site" {} +
  "$PYTHON" -m ringloom backends
  "$PYTHON" -c 'import ringloom; ringloom.backend.OperationBackend(["cudagraph", "cuda"])'
}

stage_parity() {
  RINGLOOM_CUDA_ARITHMETIC=integers "$PYTHON" -m ringloom_conformance cuda &
  RINGLOOM_CUDA_ARITHMETIC=doubles "$PYTHON" -m ringloom_conformance cuda cudagraph
  wait $!
}

stage_graphs() {
  "$PYTHON" -m pytest -q -m gpu tests/plugin_cuda/test_{engine,streams}.py tests/plugin_cudagraph
}

stage_benchmark() {
  "$PYTHON" tests/benchmarks/gpu_bench.py --output "$RESULTS/timings.json" ${DATA:+--data "$DATA"}
}

# Cases that need two GPUs are skipped where there is one, and the summary says which.
stage_devices() {
  "$PYTHON" -m pytest -q -rs -m gpu tests/plugin_cuda/test_placement.py
}

stage_sanitizer() {
  local tool runs=()
  for tool in memcheck racecheck synccheck; do
    # Torch's cache would hide the ends of tensors from memcheck.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
      --kernel-name kns=ringloom "$PYTHON" -m ringloom_conformance cuda \
      -k 'ring_of_4096 or (ntt_size and narrow) or sixty_primes' &
    runs+=($!)
  done
  for run in "${runs[@]}"; do wait "$run"; done
}

for stage in "$@"; do
  if [[ " ${ALL_STAGES[*]} " != *" $stage "* ]]; then
    echo "unknown stage '$stage'; the stages are ${ALL_STAGES[*]}" >&2
    exit 2
  fi
done
stages=()
for stage in "${ALL_STAGES[@]}"; do
  if [[ $# == 0 || " $* " == *" $stage "* ]]; then stages+=("$stage"); fi
done

mkdir -p "$WORK" "$RESULTS"
"$PYTHON" tests/gpu/requirements.py "${stages[@]}" || exit 1

export -f "${ALL_STAGES[@]/#/stage_}"
failed=0
table=$(printf '%-10s %-9s %7s  %s' stage result seconds 'last line')
for stage in "${stages[@]}"; do
  start=$SECONDS
  timeout "$STAGE_SECONDS" bash -euo pipefail -c "stage_$stage" 2>&1 | tee "$RESULTS/$stage.log"
  case $? in
    0) result=passed ;;
    124) result='timed out' failed=1 ;;
    *) result=FAILED failed=1 ;;
  esac
  seconds=$((SECONDS - start))
  printf '{"stage": "%s", "result": "%s", "seconds": %d}\n' "$stage" "${result,,}" "$seconds" \
    >"$RESULTS/$stage.json"
  table+=$(printf '\n%-10s %-9s %7d  %.70s' "$stage" "$result" "$seconds" \
    "$(tail -n 1 "$RESULTS/$stage.log")")
  if [[ $stage == build && $failed == 1 ]]; then break; fi
done
printf '\n%s\n' "$table"
exit "$failed"
