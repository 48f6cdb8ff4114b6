# For the scheduler, the workers and pathdist itself: name this file in DASK_CONFIG.
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: /etc/pathdist/tls/ca.pem
      scheduler: {cert: /etc/pathdist/tls/node.pem, key: /etc/pathdist/tls/node.key}
      worker: {cert: /etc/pathdist/tls/node.pem, key: /etc/pathdist/tls/node.key}
      client: {cert: /etc/pathdist/tls/node.pem, key: /etc/pathdist/tls/node.key}
  scheduler:
    preload: &tls [pathdist_jobs.runtime.tls]  # or, on Python 3.13, one broken connection can break the rest
    allowed-failures: 0  # pathdist finds out by itself which image killed a worker
    worker-ttl: 10 minutes
    http: {routes: []}  # these serve logs and call stacks, outside TLS
  worker:
    preload: *tls
    http: {routes: []}
    profile: {enabled: false}
    memory: {target: false, spill: false, pause: false}  # tasks return only small outcomes: nothing to spill
  nanny:
    preload: *tls
    pre-spawn-environ: {MALLOC_TRIM_THRESHOLD_: 134217728, MALLOC_MMAP_THRESHOLD_: 33554432}
