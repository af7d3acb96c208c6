# Build from the repository's root: docker build --file deploy/Dockerfile --target hospital .
FROM python:3.11-slim AS base

# PyPI's PyTorch brings CUDA, about 5 GB. Name PyTorch's CPU index here to do without.
ARG PIP_EXTRA_INDEX_URL=""
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source
COPY pyproject.toml constraints.txt ./
# The libraries have a layer of their own, which a change to the source leaves as it is.
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > libraries.txt \
 && python -m pip install --constraint constraints.txt --requirement libraries.txt
COPY README.md LICENSE ./
COPY common common
COPY server server
COPY client client
COPY study study
COPY cli cli
RUN python -m pip install --no-deps . \
 # A new volume takes the mode of the folder that it covers, so any user id can fill it.
 && install -d -m 1777 /party /results /models /parties/authority /parties/server \
    $(seq -f /parties/hospital-%02g 10)

# PyTorch asks for the user's name, which an arbitrary user id lacks.
ENV HOME=/tmp USER=fedmedi HF_HUB_CACHE=/models FEDMEDI_CACHE=/party/cache PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /party
ENTRYPOINT ["fedmedi"]

FROM base AS server
EXPOSE 9443
HEALTHCHECK --interval=10s --start-period=2m \
  CMD find /results/.heartbeat -newermt "20 seconds ago" | grep -q .
CMD ["--help"]

FROM base AS hospital
# A site reads its photographs before it connects, which can take long.
HEALTHCHECK --interval=10s --start-period=1h \
  CMD find /party/run/.heartbeat -newermt "20 seconds ago" | grep -q .
CMD ["--help"]
