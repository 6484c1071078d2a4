//! Answers a registry's challenge with the credentials of Docker's configuration. No message quotes a secret.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use reqwest::blocking::{Client, RequestBuilder};
use serde::Deserialize;
use url::Url;

use super::read_document;
use super::reference::{DOCKER_HUB, Reference};

#[derive(Default)]
pub struct Login {
    proof: Option<Proof>,
    /// All that has been asked for, so that a token for one request does not take rights from another.
    scopes: BTreeSet<String>,
}

enum Proof {
    Password(String, String),
    Token(String),
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

/// From Docker's configuration, the variable that stands in for it in CI, or else podman's.
fn credential(reference: &Reference) -> Option<DockerCredential> {
    use CredentialRetrievalError::{ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured};
    let hub = (reference.host == DOCKER_HUB).then_some("https://index.docker.io/v1/");
    let inline = |server: &str| {
        docker_credential::get_credential_from_reader(
            std::env::var("DOCKER_AUTH_CONFIG").unwrap_or_default().as_bytes(),
            server,
        )
    };
    let places = [inline, docker_credential::get_credential, docker_credential::get_podman_credential];
    let tries = places.into_iter().flat_map(|place| hub.into_iter().chain([reference.host.as_str()]).map(place));
    tries.into_iter().find_map(|found| match found {
        Ok(credential) => Some(credential),
        // A helper also fails when it merely has nothing for this registry.
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured | HelperFailure { .. }) => None,
        Err(error) => {
            crate::progress::warn(format!("passing over Docker's credentials for {}: {error}", reference.host));
            None
        }
    })
}

impl Login {
    /// Some challenges name no scope.
    pub fn want_to_push(&mut self, reference: &Reference) {
        self.scopes.insert(format!("repository:{}:pull,push", reference.repository));
    }

    pub fn sign(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.proof {
            Some(Proof::Password(user, password)) => request.basic_auth(user, Some(password)),
            Some(Proof::Token(token)) => request.bearer_auth(token),
            None => request,
        }
    }

    /// `client` must follow no redirect.
    pub fn answer(&mut self, client: &Client, reference: &Reference, header: &str) -> Result<()> {
        let challenges = http_auth::parse_challenges(header).map_err(|_| anyhow!("its challenge is malformed"))?;
        let credential = credential(reference);
        let Some(bearer) = challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            if let Some(DockerCredential::UsernamePassword(user, password)) = credential {
                self.proof = Some(Proof::Password(user, password));
            }
            return Ok(());
        };
        let parameter = |wanted: &str| {
            bearer
                .params
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .map(|(_, value)| value.to_unescaped())
        };
        let mut realm = Url::parse(&parameter("realm").context("its challenge names no token service")?)?;
        ensure!(realm.scheme() == "https" || reference.is_plain, "its token service has no TLS");
        let scope = parameter("scope").unwrap_or(format!("repository:{}:pull", reference.repository));
        self.scopes.extend(scope.split(' ').map(str::to_owned));
        let service = parameter("service").map(|service| ("service", service));
        let request = if let Some(DockerCredential::IdentityToken(token)) = &credential {
            let form = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("grant_type", "refresh_token"), ("client_id", "gfxforge"), ("refresh_token", token)])
                .append_pair("scope", &Vec::from_iter(self.scopes.iter().cloned()).join(" "))
                .extend_pairs(service)
                .finish();
            client.post(realm).header("content-type", "application/x-www-form-urlencoded").body(form)
        } else {
            realm
                .query_pairs_mut()
                .extend_pairs(service)
                .extend_pairs(self.scopes.iter().map(|scope| ("scope", scope)));
            match credential {
                Some(DockerCredential::UsernamePassword(user, password)) => {
                    client.get(realm).basic_auth(user, Some(password))
                }
                _ => client.get(realm),
            }
        };
        let response = request.send().map_err(reqwest::Error::without_url).context("cannot reach its token service")?;
        ensure!(response.status().is_success(), "its token service answered {}; see `docker login`", response.status());
        let grant = serde_json::from_slice::<Grant>(&read_document(response)?).ok();
        let token =
            grant.and_then(|grant| grant.token.or(grant.access_token)).context("its token service gave no token")?;
        self.proof = Some(Proof::Token(token));
        Ok(())
    }
}
