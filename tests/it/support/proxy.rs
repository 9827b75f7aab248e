//! A loopback proxy that lets a command reach the server and then cuts the connection
//! instead of passing on the reply. A fail point cannot do that: it fires before the write.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Place;

pub struct Proxy {
    cuts: Arc<AtomicUsize>,
}

impl Proxy {
    /// Reroutes the place's program. `cut` is asked about each use of `command`, counted from 0.
    pub fn before(place: &mut Place, command: &'static str, cut: fn(usize) -> bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        place.uri = format!("mongodb://{}/{}", listener.local_addr().unwrap(), place.database);
        let (port, seen, cuts) =
            (place.server.port, Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let proxy = Self { cuts: cuts.clone() };
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (seen, cuts) = (seen.clone(), cuts.clone());
                std::thread::spawn(move || -> std::io::Result<()> {
                    let mut server = TcpStream::connect(("127.0.0.1", port))?;
                    loop {
                        let request = message(&mut client)?;
                        server.write_all(&request)?;
                        let reply = message(&mut server)?;
                        // The header, flags, section kind, length and type come before the first key.
                        let name = request[26..].split(|byte| *byte == 0).next().unwrap();
                        if name == command.as_bytes() && cut(seen.fetch_add(1, Ordering::SeqCst)) {
                            cuts.fetch_add(1, Ordering::SeqCst);
                            return Ok(());
                        }
                        client.write_all(&reply)?;
                    }
                });
            }
        });
        proxy
    }

    pub fn cuts(&self) -> usize {
        self.cuts.load(Ordering::SeqCst)
    }
}

pub fn message(stream: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut message = length.to_vec();
    message.resize(u32::from_le_bytes(length) as usize, 0);
    stream.read_exact(&mut message[4..])?;
    Ok(message)
}
