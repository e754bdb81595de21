#!/usr/bin/env bash
# Builds every package offline and checks the CUDA plugins on a real GPU, within 8 minutes.
#
#   tests/gpu/run.sh [build] [parity] [graphs] [devices] [sanitizer] [benchmark]
#
# With no stage named, all run. The later ones use what `build` left in build/gpu, where the logs go
# too. $PYTHON (python3) needs the dependencies in core/pyproject.toml, pytest, hypothesis,
# setuptools, scikit-build-core and pybind11; nvcc, CMake and ninja must be on PATH.
set -uo pipefail
cd "$(dirname "$0")/../.."

export PYTHON=${PYTHON:-python3} PYTHONUNBUFFERED=1
export WORK=$PWD/build/gpu
export PYTHONPATH=$WORK/site${PYTHONPATH:+:$PYTHONPATH}
ALL_STAGES=(build parity graphs devices sanitizer benchmark)
DEADLINE=470

stage_build() {
  "$PYTHON" -c 'import click, cryptography, hypothesis, msgpack, numpy, pluggy, pytest, torch, tqdm'
  "$PYTHON" -c 'from safetensors import TensorSpec'  # which came with version 0.8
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
  "$PYTHON" -c 'from ringloom_cuda import _native; print(_native.build_manifest())'
}

# Without this, a machine with no GPU would skip every test and pass.
need_gpu() {
  "$PYTHON" -c 'import ringloom; ringloom.backend.OperationBackend(["cudagraph", "cuda"])'
}

stage_parity() {
  need_gpu
  RINGLOOM_CUDA_ARITHMETIC=integers "$PYTHON" -m ringloom_conformance cuda &
  RINGLOOM_CUDA_ARITHMETIC=doubles "$PYTHON" -m ringloom_conformance cuda cudagraph
  wait $!
}

stage_graphs() {
  need_gpu
  "$PYTHON" -m pytest -q -m gpu tests/plugin_cuda/test_engine.py tests/plugin_cudagraph
}

# Cases that need two GPUs are skipped where there is one, and the summary says which.
stage_devices() {
  need_gpu
  "$PYTHON" -m pytest -q -rs -m gpu tests/plugin_cuda/test_placement.py
}

stage_sanitizer() {
  need_gpu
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

stage_benchmark() {
  need_gpu
  "$PYTHON" tests/benchmarks/gpu_bench.py
}

stages=("${@:-${ALL_STAGES[@]}}")
for stage in "${stages[@]}"; do
  if [[ " ${ALL_STAGES[*]} " != *" $stage "* ]]; then
    echo "unknown stage '$stage'; the stages are ${ALL_STAGES[*]}" >&2
    exit 2
  fi
done

mkdir -p "$WORK"
export -f need_gpu "${ALL_STAGES[@]/#/stage_}"
failed=0
table=$(printf '%-10s %-9s %7s  %s' stage result seconds 'last line')
for stage in "${stages[@]}"; do
  start=$SECONDS
  left=$((DEADLINE > SECONDS ? DEADLINE - SECONDS : 1))
  timeout "$left" bash -euo pipefail -c "stage_$stage" 2>&1 | tee "$WORK/$stage.log"
  case $? in
    0) result=passed ;;
    124) result='timed out' failed=1 ;;
    *) result=FAILED failed=1 ;;
  esac
  table+=$(printf '\n%-10s %-9s %7d  %.70s' "$stage" "$result" $((SECONDS - start)) \
    "$(tail -n 1 "$WORK/$stage.log")")
  if [[ $stage == build && $failed == 1 ]]; then break; fi
done
printf '\n%s\n' "$table"
exit "$failed"
