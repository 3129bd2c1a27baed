#!/usr/bin/env bash
# Runs nvinfer's tests or benchmarks on a GPU host that has no Rust and no network.
#
#   ./run tests [PATTERN]      each test in a process of its own, JOBS at a time
#   ./run sanitize [PATTERN]   the same under compute-sanitizer, which is given SANITIZER_OPTIONS
#   ./run benches [PATTERN]    the benchmarks, one after another
#
# PATTERN is an extended regular expression over "BINARY TEST", or over a benchmark's name.
# TENSORRT_LIB_DIR chooses the TensorRT, LOG the file for the whole output, and LIMIT the seconds
# that one test or benchmark may take. JOBS is the number of cores for TensorRT-RTX, and else 1:
# builders that time kernels take turns, and waiting counts towards LIMIT. The soak_ tests measure and
# fill the GPU's memory, so they come last, one at a time, and may take three times LIMIT.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
pattern=${2:-.}
export LOG=${LOG:-$here/log} LIMIT=${LIMIT:-300} here sanitizer= times_kernels=
export NVINFER_CORPUS=$here/corpus NVINFER_TEST_ASSETS=$here/assets NVINFER_TEST_TRT=$here/bin/trt
export NVINFER_BENCH_TRTX=$here/libtrtx_peer.so

run_test() {
    local output status verdict=FAILED start=$SECONDS tool=() options
    read -ra options <<<"${SANITIZER_OPTIONS:-}"
    # Tests make CUDA calls fail on purpose, and some make none.
    [[ -z $sanitizer ]] ||
        tool=("$sanitizer" --error-exitcode 97 --report-api-errors no --require-cuda-init no "${options[@]}")
    # A builder would time thousands of kernels under the tool, so a plain run times them first.
    if [[ -n $sanitizer && -n $times_kernels ]]; then
        export NVINFER_TEST_TIMINGS=$here/timings/$1-$2
        mkdir -p "$here/timings"
        [[ -f $NVINFER_TEST_TIMINGS ]] || timeout "$LIMIT" "$here/tests/$1" --exact "$2" >/dev/null 2>&1
        # With nothing left to time, it must not keep the plain runs of other tests waiting.
        [[ ! -f $NVINFER_TEST_TIMINGS ]] || unset NVINFER_TEST_TURNS
    fi
    output=$(timeout "$LIMIT" "${tool[@]}" "$here/tests/$1" --exact "$2" 2>&1)
    status=$?
    # The tool exits with 0 when the program dies of a signal.
    [[ $status != 0 || $output != *"========= Error"* ]] || status=97
    if [[ $status == 0 && $output == *"ok. 1 passed"* ]]; then
        verdict=passed
    elif [[ $status == 0 && $output == *"; 1 ignored"* ]]; then
        verdict=skipped
    fi
    printf '=== %s %s %s (status %s, %s s)\n%s\n' "$verdict" "$1" "$2" "$status" $((SECONDS - start)) "$output" |
        flock "$LOG" tee -a "$LOG" | sed -n 1p
}
export -f run_test

case ${1:-} in
tests | sanitize)
    [[ $("$NVINFER_TEST_TRT" doctor 2>&1) =~ ^TensorRT\ +RTX ]] || export times_kernels=yes NVINFER_TEST_TURNS=$here/turn
    [[ -n ${JOBS:-} ]] || if [[ -n $times_kernels ]]; then JOBS=1; else JOBS=$(nproc); fi
    chosen=$(
        for binary in "$here"/tests/*; do
            "$binary" --list | sed -n "s/^\(.*\): test$/${binary##*/} \1/p"
        done | grep -E -- "$pattern"
    )
    if [[ $1 == sanitize ]]; then
        sanitizer=$(PATH=$here/sanitizer:$PATH:/usr/local/cuda/bin command -v compute-sanitizer) || {
            echo "there is no compute-sanitizer: make the bundle with --sanitizer" >&2
            exit 2
        }
        # The tool holds memory of its own, on the host and on the GPU.
        chosen=$(grep -vE 'memory_flat$|an_allocation_fails$' <<<"$chosen")
    fi
    run_all() { xargs -r -L1 -P "$1" bash -c 'run_test "$@"' _; }
    results=$(
        grep -v ' soak_' <<<"$chosen" | run_all "$JOBS"
        grep ' soak_' <<<"$chosen" | LIMIT=$((3 * LIMIT)) run_all 1
    )
    count() { grep -c "^=== $1" <<<"$results"; }
    grep '^=== FAILED' <<<"$results"
    echo "$(count passed) passed, $(count FAILED) failed, $(count skipped) skipped"
    [[ -n $results && $(count FAILED) == 0 ]]
    ;;
benches)
    failed=0
    for binary in "$here"/benches/*; do
        grep -qE -- "$pattern" <<<"${binary##*/}" || continue
        echo "=== ${binary##*/}" | tee -a "$LOG"
        timeout "$LIMIT" "$binary" 2>&1 | tee -a "$LOG" || failed=1
    done
    exit $failed
    ;;
*)
    sed -n '2,12s/^# \?//p' "$0"
    exit 2
    ;;
esac
