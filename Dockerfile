FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked \
    && install -D --strip target/release/sandbar /out/sandbar

FROM debian:bookworm-slim
# Cloud stores are reached over TLS. The certificates should be the newest, so they are not pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home sandbar \
    && install -d --owner sandbar --group sandbar /warehouse
COPY --from=build /out/sandbar /usr/local/bin/sandbar
USER 10001:10001
WORKDIR /home/sandbar
VOLUME /warehouse
# The server binds loopback only, so published ports cannot reach it: run with `--network host`.
ENTRYPOINT ["sandbar"]
CMD ["serve", "--warehouse", "/warehouse"]
