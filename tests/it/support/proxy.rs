//! A loopback proxy that acts just before a command reaches the server, or just after the server
//! has run it. A fail point cannot lose a reply: it fires before the write.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Document, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Request,
    Reply,
}

#[derive(Default)]
struct Tally {
    seen: AtomicUsize,
    answered: AtomicUsize,
    cuts: AtomicUsize,
}

pub struct Proxy(Arc<Tally>);

impl Proxy {
    /// Reroutes the place's program. `cut` is asked about the reply to each use of `command`,
    /// counted from 0. Several commands are joined by `|`.
    pub fn before(place: &mut Place, command: &'static str, cut: fn(usize) -> bool) -> Self {
        Self::intercepting(place, command, move |moment, n| moment == Moment::Reply && cut(n))
    }

    /// The same, with a hook that is also called before the command is passed on, and may block.
    pub fn intercepting(
        place: &mut Place,
        command: &'static str,
        cut: impl Fn(Moment, usize) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::start(place, command, cut, |_| None)
    }

    /// Answers `command` itself whenever `answer` gives a reply, for errors that no fail point makes.
    pub fn answering(
        place: &mut Place,
        command: &'static str,
        answer: impl Fn(usize) -> Option<Document> + Send + Sync + 'static,
    ) -> Self {
        Self::start(place, command, |_, _| false, answer)
    }

    fn start(
        place: &mut Place,
        command: &'static str,
        cut: impl Fn(Moment, usize) -> bool + Send + Sync + 'static,
        answer: impl Fn(usize) -> Option<Document> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        place.uri = format!("mongodb://{}/{}", listener.local_addr().unwrap(), place.database);
        let (port, tally, hooks) =
            (place.server.port, Arc::new(Tally::default()), Arc::new((cut, answer)));
        let proxy = Self(tally.clone());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (tally, hooks) = (tally.clone(), hooks.clone());
                std::thread::spawn(move || -> std::io::Result<()> {
                    let (cut, answer) = &*hooks;
                    let mut server = TcpStream::connect(("127.0.0.1", port))?;
                    loop {
                        let request = message(&mut client)?;
                        // The header, flags, section kind, length and type come before the first key.
                        let name = request[26..].split(|byte| *byte == 0).next().unwrap();
                        let number = command
                            .split('|')
                            .any(|it| it.as_bytes() == name)
                            .then(|| tally.seen.fetch_add(1, Ordering::SeqCst));
                        let is_cut = |moment| number.is_some_and(|number| cut(moment, number));
                        let reply = match number.and_then(answer) {
                            Some(reply) => Ok(reply_to(&request, &reply)),
                            None if is_cut(Moment::Request) => {
                                Err(std::io::ErrorKind::Other.into())
                            }
                            None => server.write_all(&request).and_then(|()| message(&mut server)),
                        };
                        tally.answered.fetch_add(number.is_some().into(), Ordering::SeqCst);
                        if reply.is_err() || is_cut(Moment::Reply) {
                            tally.cuts.fetch_add(1, Ordering::SeqCst);
                            return Ok(());
                        }
                        client.write_all(&reply?)?;
                    }
                });
            }
        });
        proxy
    }

    pub fn cuts(&self) -> usize {
        self.0.cuts.load(Ordering::SeqCst)
    }

    /// How often the command has been sent.
    pub fn seen(&self) -> usize {
        self.0.seen.load(Ordering::SeqCst)
    }

    /// How many of those the server has finished with.
    pub fn answered(&self) -> usize {
        self.0.answered.load(Ordering::SeqCst)
    }
}

/// An `OP_MSG` that answers `request`.
fn reply_to(request: &[u8], reply: &Document) -> Vec<u8> {
    let body = reply.to_vec().unwrap();
    let (length, op_msg) = ((21 + body.len() as u32).to_le_bytes(), 2013u32.to_le_bytes());
    [&length[..], &[0; 4], &request[4..8], &op_msg, &[0; 5], &body].concat()
}

pub fn message(stream: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut message = length.to_vec();
    message.resize(u32::from_le_bytes(length) as usize, 0);
    stream.read_exact(&mut message[4..])?;
    Ok(message)
}
