//! A small HTTP server on loopback that records what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub struct Request {
    pub head: String,
    pub body: String,
    pub connection: usize,
}

pub struct Http {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Http {
    /// `answer` gives the status with any headers, and the body, for each request, counted from 0.
    pub fn serve(answer: fn(usize) -> (&'static str, String)) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for (connection, stream) in listener.incoming().flatten().enumerate() {
                let (requests, mut stream) = (requests.clone(), BufReader::new(stream));
                std::thread::spawn(move || -> std::io::Result<()> {
                    loop {
                        let (mut head, mut body) = (String::new(), String::new());
                        while !head.ends_with("\r\n\r\n") {
                            if stream.read_line(&mut head)? == 0 {
                                return Ok(());
                            }
                        }
                        let length = head
                            .lines()
                            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                        stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body)?;
                        let mut requests = requests.lock().unwrap();
                        let (status, reply) = answer(requests.len());
                        requests.push(Request { head, body, connection });
                        stream.get_mut().write_all(
                            format!(
                                "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{reply}",
                                reply.len()
                            )
                            .as_bytes(),
                        )?;
                    }
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}
