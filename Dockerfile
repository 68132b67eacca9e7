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
    && install -d --owner sandbar --group sandbar /warehouse \
    && install -d --mode 1777 /var/lib/sandbar
COPY --from=build /out/sandbar /usr/local/bin/sandbar
USER 10001:10001
WORKDIR /home/sandbar
# Any user that the container runs as can make its private folder in /var/lib/sandbar.
VOLUME /warehouse /var/lib/sandbar
EXPOSE 5433 8080 8090 8443 32010
ENTRYPOINT ["sandbar"]
CMD ["serve", "--warehouse", "/warehouse", "--host", "0.0.0.0", "--secure", "/var/lib/sandbar/secure"]
