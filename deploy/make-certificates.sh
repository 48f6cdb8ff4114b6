#!/bin/sh
# usage: make-certificates.sh FOLDER
# Makes an authority for this cluster alone, and one certificate from it. Dask checks no host names, so
# whoever holds any certificate of the authority can run code on the cluster. The authority's key is not kept.
set -eu
umask 027
mkdir "$1"
cd "$1"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 825 -subj "/CN=pathdist authority" \
  -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.pem
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 825 -subj "/CN=pathdist node" \
  -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -keyout node.key -out node.pem
rm ca.key
chmod g+r node.key
