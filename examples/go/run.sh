#!/bin/sh
# Generates the Go client into build/go, and runs main.go against the server at $1. Needs `make stubs`, and
# Debian's golang-go, golang-google-grpc-dev, golang-google-protobuf-dev, protoc-gen-go, protoc-gen-go-grpc and
# golang-github-golang-protobuf-1-5-dev. With apt's default, version 1.3 of the last, decoding a response panics.
set -eu
cd "$(dirname "$0")/../.."
mkdir -p build/go/src
build/oldest-sdk/bin/python -m grpc_tools.protoc -Iprotos --go_out=build/go/src --go-grpc_out=build/go/src \
    protos/covey/v1/*.proto
GO111MODULE=off GOPATH="$PWD/build/go:/usr/share/gocode" go run examples/go/main.go "$@"
