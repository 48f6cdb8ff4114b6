import os

import threadpoolctl

# Results are defined for one thread. A plug-in may have loaded NumPy already, so both ways are needed.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
threadpoolctl.threadpool_limits(1)
