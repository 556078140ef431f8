# A server for a CPU. From the repository's root: docker build -f deploy/Dockerfile -t lungfusion .
FROM python:3.14-slim-trixie AS build
RUN python -m venv /opt/lungfusion
ENV PATH=/opt/lungfusion/bin:$PATH PIP_NO_CACHE_DIR=1
COPY constraints.txt /source/
# PyPI's build would bring gigabytes of CUDA.
RUN pip install --constraint /source/constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . /source
RUN pip install --constraint /source/constraints.txt /source

FROM python:3.14-slim-trixie
COPY --from=build /opt/lungfusion /opt/lungfusion
ENV PATH=/opt/lungfusion/bin:$PATH
RUN useradd --uid 10001 --create-home lungfusion && install -d -o lungfusion -m 700 /state
USER 10001
WORKDIR /home/lungfusion
VOLUME /state
EXPOSE 5001 11112
# The port opens once the model is loaded. This works with TLS too.
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 5001), 5)"]
# It starts only with a token, and takes DICOM only with --allow.
ENTRYPOINT ["lungfusion", "serve", "--host", "0.0.0.0", "--state", "/state"]
