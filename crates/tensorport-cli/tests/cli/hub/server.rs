//! An HTTP server that can misbehave, and that remembers what it was asked.

use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{mem, thread};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

impl Request {
    pub fn is(&self, method: &str, file: &str) -> bool {
        self.method == method && self.names(file)
    }

    pub fn names(&self, file: &str) -> bool {
        percent_decode_str(&self.path)
            .decode_utf8_lossy()
            .ends_with(file)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<&'static str, String>,
    pub body: Vec<u8>,
    pub delivery: Delivery,
}

#[derive(Clone, Copy)]
pub enum Delivery {
    Whole,
    /// Hangs up after so many bytes of the body.
    Cut(usize),
    /// Falls silent after so many bytes, until the client hangs up.
    Stalled(usize),
    /// Hangs up with no answer.
    Dropped,
}

impl Reply {
    pub fn new(status: u16) -> Self {
        Self {
            status,
            headers: BTreeMap::new(),
            body: Vec::new(),
            delivery: Delivery::Whole,
        }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: body.into(),
            ..self
        }
    }

    pub fn delivered(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let answer = Arc::new(move |request: &Request| {
            log.lock().unwrap().push(request.clone());
            answer(request)
        });
        thread::spawn(move || {
            for stream in listener.incoming() {
                let answer = answer.clone();
                thread::spawn(move || serve(&stream?, &*answer));
            }
        });
        Self { url, requests }
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        mem::take(&mut self.requests.lock().unwrap())
    }
}

fn serve(mut stream: &TcpStream, answer: &dyn Fn(&Request) -> Reply) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let first = lines.next().unwrap_or_default();
    let [method, path, _] = first.split(' ').collect::<Vec<_>>()[..] else {
        return Ok(());
    };
    let headers = lines.by_ref().map_while(|line| {
        line.split_once(": ")
            .map(|(name, value)| (name.to_lowercase(), value.into()))
    });
    let request = Request {
        method: method.into(),
        path: path.into(),
        headers: headers.collect(),
    };

    let Reply {
        status,
        headers,
        body,
        delivery,
    } = answer(&request);
    let sent = match delivery {
        Delivery::Dropped => return Ok(()),
        _ if method == "HEAD" => 0,
        Delivery::Whole => body.len(),
        Delivery::Cut(count) | Delivery::Stalled(count) => count.min(body.len()),
    };
    write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\n")?;
    for (name, value) in headers {
        write!(stream, "{name}: {value}\r\n")?;
    }
    write!(stream, "content-length: {}\r\n\r\n", body.len())?;
    stream.write_all(&body[..sent])?;
    if let Delivery::Stalled(_) = delivery {
        lines.for_each(drop);
    }
    Ok(())
}
