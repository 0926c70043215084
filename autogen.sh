#!/bin/sh
# Makes ./configure from a git checkout. A release tarball has it already.
exec autoreconf --install "$(dirname "$0")"
