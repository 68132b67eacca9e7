//! Hashes, checksums and message authentication codes.

use hmac::{EagerHash, Hmac, KeyInit, Mac};
use md5::Md5;
use sandbar_common::error;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use twox_hash::XxHash64;

use super::spooky::spooky_hash;
use crate::functions::{Function, Registry};

pub(super) fn define(registry: &mut Registry) {
    hash(registry.function("md5", "The MD5 hash."), |bytes| {
        Md5::digest(bytes)
    });
    hash(registry.function("sha1", "The SHA-1 hash."), |bytes| {
        Sha1::digest(bytes)
    });
    hash(registry.function("sha256", "The SHA-256 hash."), |bytes| {
        Sha256::digest(bytes)
    });
    hash(registry.function("sha512", "The SHA-512 hash."), |bytes| {
        Sha512::digest(bytes)
    });
    hash(
        registry.function("xxhash64", "The 64-bit xxHash."),
        |bytes| XxHash64::oneshot(0, bytes).to_be_bytes(),
    );
    hash(
        registry.function("murmur3", "The 128-bit MurmurHash3."),
        |bytes| murmur3::murmur3_x64_128_of_slice(bytes, 0).to_le_bytes(),
    );
    hash(
        registry.function("spooky_hash_v2_32", "The 32-bit SpookyHash V2."),
        |bytes| (spooky_hash(bytes) as u32).to_be_bytes(),
    );
    hash(
        registry.function("spooky_hash_v2_64", "The 64-bit SpookyHash V2."),
        |bytes| spooky_hash(bytes).to_be_bytes(),
    );
    hmac::<Md5>(registry.function("hmac_md5", "The HMAC of a message and a key, with MD5."));
    hmac::<Sha1>(registry.function("hmac_sha1", "The HMAC of a message and a key, with SHA-1."));
    hmac::<Sha256>(registry.function(
        "hmac_sha256",
        "The HMAC of a message and a key, with SHA-256.",
    ));
    hmac::<Sha512>(registry.function(
        "hmac_sha512",
        "The HMAC of a message and a key, with SHA-512.",
    ));
    registry
        .function("crc32", "The CRC-32 checksum.")
        .infallible()
        .scalar("(varbinary) -> bigint", |call| {
            call.map(|bytes: &[u8]| Ok(i64::from(crc32fast::hash(bytes))))
        });
}

fn hash<H: AsRef<[u8]>>(
    function: &mut Function,
    digest: impl Fn(&[u8]) -> H + Send + Sync + 'static,
) {
    function
        .infallible()
        .scalar("(varbinary) -> varbinary", move |call| {
            call.map(|bytes: &[u8]| Ok(digest(bytes).as_ref().to_vec()))
        });
}

fn hmac<D: EagerHash>(function: &mut Function) {
    function.scalar("(varbinary, varbinary) -> varbinary", |call| {
        call.map(|(message, key): (&[u8], &[u8])| {
            let code = Hmac::<D>::new_from_slice(key)
                .ok()
                .filter(|_| !key.is_empty());
            let code = code.ok_or_else(|| {
                error!(
                    InvalidFunctionArgument,
                    "The key of an HMAC cannot be empty"
                )
            })?;
            Ok(code.chain_update(message).finalize().into_bytes().to_vec())
        })
    });
}
