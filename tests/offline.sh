#!/bin/sh
# Run a command where loopback is the only network, as the tests of buckets require:
#     tests/offline.sh python -m pytest
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' offline "$@"
