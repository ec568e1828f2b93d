//! An HTTP server on loopback that can misbehave in the middle of a body.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// How many requests came before this one.
    pub index: usize,
}

impl Request {
    pub fn read(input: &mut impl BufRead, index: usize) -> Option<Self> {
        let lines: Vec<String> = input.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut words = lines.first()?.split(' ').map(str::to_owned);
        let headers = lines.iter().filter_map(|line| line.split_once(": "));
        let headers: Vec<_> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let length = headers.iter().find(|(name, _)| name == "content-length");
        let mut body = vec![0; length.map_or(0, |(_, length)| length.parse().unwrap())];
        input.read_exact(&mut body).ok()?;
        Some(Self { method: words.next()?, path: words.next()?, headers, body, index })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(its, _)| its == name).map(|(_, value)| value.as_str())
    }

    pub fn head(&self) -> String {
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{} {} HTTP/1.1\r\n{headers}\r\n", self.method, self.path)
    }
}

pub struct Reply {
    status: u16,
    headers: String,
    body: Bytes,
    /// How much of the body to send, and how long to keep silent before closing.
    cut: Option<(usize, Duration)>,
    /// Bytes a second.
    pace: Option<usize>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into().into(), cut: None, pace: None }
    }

    /// Content with a version, which is not sent to a client that has it.
    pub fn tagged(request: &Request, tag: &str, body: Bytes) -> Self {
        let tag = format!("\"{tag}\"");
        let is_known = request.header("if-none-match") == Some(&tag);
        if is_known { Self::new(304, "") } else { Self { body, ..Self::new(200, "") } }.header("etag", tag)
    }

    pub fn json(value: &serde_json::Value) -> Self {
        Self::new(200, value.to_string()).header("content-type", "application/json")
    }

    pub fn header(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    /// Changes the lines of its head, and its body.
    pub fn edited(self, head: impl Fn(&str) -> String, body: impl Fn(&str) -> String) -> Self {
        let is_text = self.headers.contains("/xml");
        let kept = self.headers.split_inclusive('\n').filter(|line| !is_text || !line.starts_with("Content-Length"));
        let headers = kept.map(head).collect();
        let body = if is_text { body(&String::from_utf8_lossy(&self.body)).into() } else { self.body };
        Self { headers, body, ..self }
    }

    pub fn cut_at(self, length: usize) -> Self {
        Self { cut: Some((length, Duration::ZERO)), ..self }
    }

    pub fn stall_at(self, length: usize) -> Self {
        Self { cut: Some((length, super::PATIENCE * 2)), ..self }
    }

    pub fn dripping(self) -> Self {
        self.paced(20)
    }

    pub fn paced(self, bytes_a_second: usize) -> Self {
        Self { pace: Some(bytes_a_second), ..self }
    }

    pub fn send(&self, output: &mut impl Write) -> std::io::Result<()> {
        let Self { status, headers, body, .. } = self;
        // The reply to a HEAD request has a length, but no body.
        let has_length = headers.to_lowercase().contains("content-length: ");
        let length = if has_length { String::new() } else { format!("content-length: {}\r\n", body.len()) };
        write!(output, "HTTP/1.1 {status} X\r\nconnection: close\r\n{length}{headers}\r\n")?;
        let (length, silence) = self.cut.unwrap_or((body.len(), Duration::ZERO));
        for piece in body[..length].chunks(self.pace.map_or(1 << 20, |pace| pace.div_ceil(100))) {
            // Time that a slow reader loses is not made up for, as on a real line.
            let due = Instant::now()
                + Duration::from_secs_f64(self.pace.map_or(0.0, |pace| piece.len() as f64 / pace as f64));
            output.write_all(piece)?;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        thread::sleep(silence);
        Ok(())
    }
}

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let seen = server.seen.clone();
        let answer = Arc::new(answer);
        thread::spawn(move || {
            for (index, mut stream) in listener.incoming().flatten().enumerate() {
                let seen = seen.clone();
                let answer = answer.clone();
                thread::spawn(move || {
                    let request = Request::read(&mut BufReader::new(&stream), index)?;
                    seen.lock().unwrap().push(request.clone());
                    answer(&request).send(&mut stream).ok()
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }
}

/// A port for a server that cannot choose its own. It is below the range that the kernel hands out.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(11_000..20_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
