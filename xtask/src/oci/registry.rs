//! One repository of a registry, by the OCI distribution specification. Redirects are followed here, not by the HTTP client,
//! so that only the registry's own origin is ever shown credentials.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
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

fn fatal(error: anyhow::Error) -> Setback {
    Setback::Final(format!("{error:#}"))
}

/// The specification's code for why a request was refused. The rest of the body is not shown, since it could quote anything.
fn error_code(response: Response) -> Option<String> {
    let body: serde_json::Value = serde_json::from_slice(&read_document(response).ok()?).ok()?;
    body["errors"][0]["code"]
        .as_str()
        .filter(|code| code.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'))
        .map(Into::into)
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

    /// Only a push asks this, so it claims the right to push.
    pub fn has_blob(&self, digest: Digest) -> Result<bool> {
        self.login.lock().want_to_push(&self.reference);
        Ok(self.send(Method::HEAD, self.url(&format!("blobs/{}", name_of(digest)))?, Ok)?.is_some())
    }

    pub fn put_blob(&self, descriptor: &Descriptor, content: Content) -> Result<()> {
        self.login.lock().want_to_push(&self.reference);
        let (start, open) =
            (self.url("blobs/uploads/")?, |request: RequestBuilder| Ok(request.header(header::CONTENT_LENGTH, 0)));
        let upload = |request: RequestBuilder| {
            Ok(request
                .header(header::CONTENT_TYPE, "application/octet-stream")
                .timeout(STALL_TIMEOUT + Duration::from_secs(descriptor.size / SLOWEST_UPLOAD))
                .body(Body::sized(content.open()?, descriptor.size)))
        };
        // An upload that was cut has spoilt its session, so each try opens another.
        let attempt = || {
            let mut place = self.location(&self.follow(&Method::POST, start.clone(), &open)?).map_err(fatal)?;
            place.query_pairs_mut().append_pair("digest", &name_of(descriptor.digest));
            self.follow(&Method::PUT, place, &upload)
        };
        self.persist(attempt)?.context("it has no such repository").map(drop)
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
        self.persist(|| self.follow(&method, url.clone(), &adapt))
    }

    fn persist(&self, attempt: impl FnMut() -> Result<Response, Setback>) -> Result<Option<Response>> {
        if self.offline {
            bail!("not tried, because of `--offline`");
        }
        match with_retries(attempt, || 0) {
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
        let client = self
            .client
            .get_or_init(|| client_builder().redirect(reqwest::redirect::Policy::none()).build().map_err(root_cause));
        let client = client.as_ref().map_err(|reason| Setback::Final(reason.clone()))?;
        let (origin, mut has_answered) = (self.url("").map_err(fatal)?.origin(), false);
        for _ in 0..MOST_REDIRECTS {
            let (is_own, request) = (url.origin() == origin, adapt(client.request(method.clone(), url.clone()))?);
            let request = if is_own { self.login.lock().sign(request) } else { request };
            let response = request.send().map_err(|error| self.failure_to_send(error))?;
            let challenge = response.headers().get(header::WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
            match (response.status(), challenge) {
                (status, _) if status.is_success() => return Ok(response),
                (status, _) if status.is_redirection() => url = self.location(&response).map_err(fatal)?,
                (StatusCode::UNAUTHORIZED, Some(challenge)) if is_own && !has_answered => {
                    self.login.lock().answer(client, &self.reference, challenge).map_err(fatal)?;
                    has_answered = true;
                }
                (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
                    return Err(Setback::Final(format!("{status}; see `docker login {}`", self.reference.host)));
                }
                _ => {
                    return Err(match refusal(&response) {
                        Setback::Final(status) => {
                            Setback::Final(Vec::from_iter([status].into_iter().chain(error_code(response))).join(": "))
                        }
                        other => other,
                    });
                }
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
