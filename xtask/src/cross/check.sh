#!/bin/sh
# Run this on a Jetson: the doctor, the demo, and the tests that need a GPU or a DLA.
# It goes on after a failure, and keeps everything in check.log, to attach to a report.
cd "$(dirname "$0")" || exit
{
    status=passed
    ./trt doctor || status=FAILED
    ./trt demo || status=FAILED
    NVINFER_TEST_ASSETS=$(./trt demo --download-only) NVINFER_TEST_EXAMPLES=$PWD \
        ./gpu-tests || status=FAILED
    echo "check: $status"
} 2>&1 | tee check.log
[ "$(tail -n 1 check.log)" = "check: passed" ]
