//! Serves the latest metrics over HTTP. A request costs no analysis, and never reaches the program.

use std::io;
use std::net::{TcpListener, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};

use tiny_http::{Header, Response, Server};

use crate::progress;

pub struct Endpoint(Arc<Mutex<String>>);

impl Endpoint {
    pub fn open(address: impl ToSocketAddrs) -> io::Result<Self> {
        let (listener, text) = (TcpListener::bind(address)?, Arc::new(Mutex::new(String::new())));
        let latest = Arc::clone(&text);
        // The server's own threads inherit this one's mask, and so take no signals either.
        progress::in_background(move || {
            for request in Server::from_listener(listener, None).iter().flat_map(Server::incoming_requests) {
                let mut response = match request.url().split('?').next() {
                    Some("/" | "/metrics") => {
                        Response::from_string(latest.lock().unwrap_or_else(PoisonError::into_inner).clone())
                    }
                    _ => Response::from_string("The metrics are at /metrics.\n").with_status_code(404),
                };
                Header::from_bytes("Content-Type", prometheus::TEXT_FORMAT)
                    .into_iter()
                    .for_each(|it| response.add_header(it));
                let _ = request.respond(response);
            }
        });
        Ok(Self(text))
    }

    pub fn serve(&self, text: String) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = text;
    }
}
