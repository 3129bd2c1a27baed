//! Files from Hugging Face, or from the mirror that `HF_ENDPOINT` names.

use std::env;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nvinfer::ByteSize;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::console;

/// Far more than any file that we ask for. It keeps a faulty server from filling the disk.
const LIMIT: ByteSize = ByteSize::mib(256);

/// Downloads the file `name` of `repository` to `path`.
pub fn download(repository: &str, name: &str, path: &Path) -> Result<()> {
    let endpoint = env::var("HF_ENDPOINT").ok().filter(|endpoint| !endpoint.is_empty());
    let endpoint = endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/');
    let url = format!("{endpoint}/{repository}/resolve/main/{name}");
    let bar = console::working(format!("Downloading {name} of {repository}"));
    let transfer = || -> Result<()> {
        let body = agent().get(&url).call()?.into_body();
        let total = body.content_length();
        let (mut body, mut file) = (body.into_reader(), File::create(path)?);
        let (mut chunk, mut done) = (vec![0; 64 << 10], 0);
        while let count @ 1.. = body.read(&mut chunk)? {
            done += count as u64;
            ensure!(ByteSize(done) <= LIMIT, "it is larger than {LIMIT}");
            file.write_all(&chunk[..count])?;
            console::advance(&bar, done, total.unwrap_or(done), ByteSize(done).to_string());
        }
        Ok(file.sync_all()?)
    };
    transfer().with_context(|| format!("cannot download {url} (HF_ENDPOINT can name a mirror)"))
}

/// It trusts the system's certificates or `SSL_CERT_FILE`, and follows the usual proxy variables.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, and these files are public")]
fn agent() -> Agent {
    let system = rustls_native_certs::load_native_certs();
    system.errors.iter().for_each(|error| log::warn!("{error}"));
    let roots = system.certs.iter().map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("trt/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_per_read(Some(Duration::from_secs(300)));
    config.build().new_agent()
}
