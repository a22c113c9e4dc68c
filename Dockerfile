FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/tidewire && /opt/tidewire/bin/pip install --no-cache-dir -c /source/constraints.txt '/source[bedrock,vertex]'

FROM python:3.11-slim
COPY --from=build /opt/tidewire /opt/tidewire
RUN useradd --system --uid 10001 --create-home tidewire
USER 10001
WORKDIR /home/tidewire
ENV PATH=/opt/tidewire/bin:$PATH
CMD ["tidewire", "--help"]
