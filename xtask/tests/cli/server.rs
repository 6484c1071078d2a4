//! An HTTP server on loopback that can misbehave in ways that a server library would not allow.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    /// Where the `Range` header asks to start.
    pub from: Option<usize>,
    pub authorization: Option<String>,
    /// How many requests came before this one.
    pub number: usize,
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `respond` gives the raw bytes to send before the connection is closed.
    pub fn start(respond: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, respond) = (server.requests.clone(), Arc::new(respond));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines: Vec<String> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let Some(path) = lines.first().and_then(|line| line.split(' ').nth(1)) else { continue };
                let from = lines.iter().find_map(|line| {
                    line.to_lowercase().strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok()
                });
                let authorization = lines
                    .iter()
                    .filter_map(|line| line.split_once(": "))
                    .find(|(name, _)| name.eq_ignore_ascii_case("authorization"))
                    .map(|(_, value)| value.to_owned());
                let mut seen = requests.lock().unwrap();
                let (request, respond) =
                    (Request { path: path.to_owned(), from, authorization, number: seen.len() }, respond.clone());
                seen.push(request.clone());
                std::thread::spawn(move || stream.write_all(&respond(&request)));
            }
        });
        server
    }

    /// Serves `files` by path, and nothing else.
    pub fn of_files(files: Vec<(String, Vec<u8>)>) -> Self {
        Self::start(move |request| match files.iter().find(|(path, _)| *path == request.path) {
            Some((_, bytes)) => response("200 OK", "", bytes),
            None => response("404 Not Found", "", b""),
        })
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn response(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    [
        format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len()).as_bytes(),
        body,
    ]
    .concat()
}

/// A loopback address at which nothing listens.
pub fn dead_url() -> String {
    format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}
