ARG BUILD_IMAGE=rust:1.100-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM $BUILD_IMAGE AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY src src
RUN cargo build --release --locked

# It has a shell for `watch -EXEC` and time zones already; TLS needs the certificates.
FROM $BASE_IMAGE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/mongopipe /usr/local/bin/
RUN useradd --create-home --uid 1000 mongopipe
USER mongopipe
WORKDIR /home/mongopipe
ENTRYPOINT ["mongopipe"]
