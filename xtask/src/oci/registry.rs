//! One repository of a registry, by the OCI distribution specification. Redirects are followed here, not by the HTTP client,
//! so that only the registry's own origin is ever shown credentials.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::blocking::{Body, Client, RequestBuilder, Response};
use reqwest::{Method, StatusCode, header};
use url::Url;

use super::auth::Login;
use super::reference::Reference;
use super::{Content, Descriptor, INDEX, MANIFEST, name_of, read_document};
use crate::digest::Digest;
use crate::fetch::download::{STALL_TIMEOUT, Setback, client_builder, refusal, root_cause, with_retries};

const MOST_REDIRECTS: usize = 10;
/// In bytes a second. The client's time limit covers the whole of an upload, so it grows with the size.
const SLOWEST_UPLOAD: u64 = 50_000;
const DOCKER_TYPES: &str =
    "application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

pub struct Registry {
    pub reference: Reference,
    offline: bool,
    client: OnceLock<Result<Client, String>>,
    login: Mutex<Login>,
}

impl Registry {
    pub fn new(reference: Reference, offline: bool) -> Self {
        Self { reference, offline, client: OnceLock::new(), login: Mutex::default() }
    }

    fn url(&self, path: &str) -> Result<Url> {
        Ok(Url::parse(&format!("{}{path}", self.reference.url()))?)
    }

    /// `name` is a tag or a digest.
    pub fn manifest(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let accept = |request: RequestBuilder| {
            Ok(request.header(header::ACCEPT, format!("{MANIFEST}, {INDEX}, {DOCKER_TYPES}")))
        };
        self.send(Method::GET, self.url(&format!("manifests/{name}"))?, accept)?.map(read_document).transpose()
    }

    pub fn blob(&self, digest: Digest) -> Result<Response> {
        let name = name_of(digest);
        self.send(Method::GET, self.url(&format!("blobs/{name}"))?, Ok)?.with_context(|| format!("it lacks {name}"))
    }

    pub fn has_blob(&self, digest: Digest) -> Result<bool> {
        Ok(self.send(Method::HEAD, self.url(&format!("blobs/{}", name_of(digest)))?, Ok)?.is_some())
    }

    pub fn put_blob(&self, descriptor: &Descriptor, content: Content) -> Result<()> {
        let opened = self
            .send(Method::POST, self.url("blobs/uploads/")?, |request| Ok(request.header(header::CONTENT_LENGTH, 0)))?;
        let mut place = self.location(&opened.context("it has no such repository")?)?;
        place.query_pairs_mut().append_pair("digest", &name_of(descriptor.digest));
        let upload = |request: RequestBuilder| {
            Ok(request
                .header(header::CONTENT_TYPE, "application/octet-stream")
                .timeout(STALL_TIMEOUT + Duration::from_secs(descriptor.size / SLOWEST_UPLOAD))
                .body(Body::sized(content.open()?, descriptor.size)))
        };
        self.send(Method::PUT, place, upload)?.context("it lost an upload").map(drop)
    }

    pub fn put_manifest(&self, tag: &str, manifest: &[u8]) -> Result<()> {
        let upload =
            |request: RequestBuilder| Ok(request.header(header::CONTENT_TYPE, MANIFEST).body(manifest.to_vec()));
        self.send(Method::PUT, self.url(&format!("manifests/{tag}"))?, upload)?
            .context("it has no such repository")
            .map(drop)
    }

    fn location(&self, response: &Response) -> Result<Url> {
        let location = response.headers().get(header::LOCATION).context("its answer has no `Location`")?;
        let url = response.url().join(location.to_str()?)?;
        if url.scheme() != "https" && !self.reference.is_plain {
            bail!("it leads on to an address with no TLS");
        }
        Ok(url)
    }

    /// A successful answer, or `None` for "not found".
    fn send(
        &self,
        method: Method,
        url: Url,
        adapt: impl Fn(RequestBuilder) -> std::io::Result<RequestBuilder>,
    ) -> Result<Option<Response>> {
        if self.offline {
            bail!("not tried, because of `--offline`");
        }
        match with_retries(|| self.follow(&method, url.clone(), &adapt), || 0) {
            Ok(response) => Ok(Some(response)),
            Err(Setback::Gone(_)) => Ok(None),
            Err(setback) => Err(anyhow!("{setback}")),
        }
    }

    fn follow(
        &self,
        method: &Method,
        mut url: Url,
        adapt: &impl Fn(RequestBuilder) -> std::io::Result<RequestBuilder>,
    ) -> Result<Response, Setback> {
        let fatal = |error: anyhow::Error| Setback::Final(format!("{error:#}"));
        let client = self
            .client
            .get_or_init(|| client_builder().redirect(reqwest::redirect::Policy::none()).build().map_err(root_cause));
        let client = client.as_ref().map_err(|reason| Setback::Final(reason.clone()))?;
        let login = || self.login.lock().unwrap_or_else(PoisonError::into_inner);
        let (origin, mut has_answered) = (self.url("").map_err(fatal)?.origin(), false);
        for _ in 0..MOST_REDIRECTS {
            let (is_own, request) = (url.origin() == origin, adapt(client.request(method.clone(), url.clone()))?);
            let request = if is_own { login().sign(request) } else { request };
            let response = request.send().map_err(|error| self.failure_to_send(error))?;
            let challenge = response.headers().get(header::WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
            match (response.status(), challenge) {
                (status, _) if status.is_success() => return Ok(response),
                (status, _) if status.is_redirection() => url = self.location(&response).map_err(fatal)?,
                (StatusCode::UNAUTHORIZED, Some(challenge)) if is_own && !has_answered => {
                    login().answer(client, &self.reference, challenge).map_err(fatal)?;
                    has_answered = true;
                }
                (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
                    return Err(Setback::Final(format!("{status}; see `docker login {}`", self.reference.host)));
                }
                _ => return Err(refusal(&response)),
            }
        }
        Err(Setback::Final("it redirects without end".into()))
    }

    fn failure_to_send(&self, error: reqwest::Error) -> Setback {
        let (is_connect, is_timeout) = (error.is_connect(), error.is_timeout());
        let reason = root_cause(error.without_url());
        match () {
            () if is_connect && !self.reference.is_plain => {
                Setback::Final(format!("cannot connect: {reason} (a registry with no TLS is named with `http://`)"))
            }
            () if is_connect => Setback::Final(format!("cannot connect: {reason}")),
            () if is_timeout => Setback::Final(reason),
            () => Setback::Passing(reason, None),
        }
    }
}
