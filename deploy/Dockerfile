# From the repository's root: docker build -f deploy/Dockerfile -t pathdist .
FROM python:3.11-slim
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY pathdist pathdist
COPY storage storage
COPY jobs jobs
RUN pip install --no-cache-dir --constraint constraints.txt .
COPY deploy/dask.yaml /etc/pathdist/dask.yaml
ENV DASK_CONFIG=/etc/pathdist/dask.yaml NUMBA_CACHE_DIR=/home/pathdist/numba
RUN useradd --uid 10001 --create-home pathdist
USER 10001
WORKDIR /data
CMD ["pathdist", "--help"]
