//! Serves the page on 127.0.0.1.

use std::convert::Infallible;
use std::io::{self, BufWriter, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use http_body_util::channel::{Channel, Sender};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use shared::Problem;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::gate::{Admission, Gate};
use super::{Query, Reply, Site, problem_page};

/// The largest form, which is far more than a prompt or a memory needs.
const FORM_LIMIT: usize = 1 << 20;
const FORM_DEADLINE: Duration = Duration::from_secs(30);
const WORKERS: usize = 8;
/// As on the main thread, for which the limit on a session's nesting was chosen.
const WORKER_STACK: usize = 8 << 20;
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

type State = Arc<(Arc<Gate>, Site)>;
type Body = Either<Full<Bytes>, Channel<Bytes, io::Error>>;

pub struct PageServer {
    listener: TcpListener,
    pub gate: Arc<Gate>,
}

impl PageServer {
    /// Port 0 is any free one.
    pub fn listen(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            Problem::new("io", format!("cannot listen on port {port}: {error}"))
                .hint("give another --port, or none to use any free one")
        })?;
        listener.set_nonblocking(true)?;
        Ok(Self { gate: Gate::new(listener.local_addr()?.port())?.into(), listener })
    }

    /// Returns only if it cannot begin.
    pub fn serve(self, site: Site) -> Result<()> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().max_blocking_threads(WORKERS).thread_stack_size(WORKER_STACK);
        let state = Arc::new((self.gate, site));
        runtime.build()?.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener)?;
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    // The process is out of descriptors until some connections time out.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let state = Arc::clone(&state);
                let service = hyper::service::service_fn(move |request| respond(Arc::clone(&state), request));
                let mut http = hyper::server::conn::http1::Builder::new();
                // With a timer, a connection that sends no request is closed after 30 seconds.
                tokio::spawn(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
            }
        })
    }
}

async fn respond(state: State, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let mut response = match state.0.admit(&request) {
        Some(Admission::Screen(path)) => {
            answer(state, path, request).await.unwrap_or_else(|error| failure(&error))
        }
        Some(Admission::Redirect(to)) => redirect(to).unwrap_or_else(|error| failure(&error)),
        None => text(
            StatusCode::FORBIDDEN,
            "text/plain",
            "Open the address that `pi-openviking view` printed.\n".into(),
        ),
    };
    let guards = [
        ("content-security-policy", CONTENT_POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        // A browser would otherwise look up the host of every link in a session.
        ("x-dns-prefetch-control", "off"),
        ("cache-control", "no-store"),
    ];
    let guards = guards.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(guards);
    Ok(response)
}

async fn answer(state: State, path: String, request: Request<Incoming>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let is_post = head.method == Method::POST;
    ensure!(is_post || head.method == Method::GET, Problem::new("usage", "only GET and POST are answered"));
    let query = if is_post {
        let Ok(Ok(form)) =
            tokio::time::timeout(FORM_DEADLINE, Limited::new(body, FORM_LIMIT).collect()).await
        else {
            bail!(Problem::new("tooLarge", "the form is larger than 1 MiB, or did not arrive whole"));
        };
        Query::parse(&form.to_bytes())
    } else {
        Query::parse(head.uri.query().unwrap_or_default().as_bytes())
    };
    let (answered, response) = oneshot::channel();
    // A worker that panics ends alone, and drops `answered`.
    tokio::task::spawn_blocking(move || match state.1.answer(is_post, &path, query) {
        Ok(reply) => send(reply, answered),
        Err(error) => drop(answered.send(Err(error))),
    });
    response.await.map_err(|_| anyhow!("this request failed because of a bug in pi-openviking"))?
}

fn send(reply: Reply, answered: oneshot::Sender<Result<Response<Body>>>) {
    let response = match reply {
        Reply::Html(html) => Ok(text(StatusCode::OK, "text/html", html)),
        Reply::Text(media_type, body) => Ok(text(StatusCode::OK, media_type, body)),
        Reply::Redirect(to) => redirect(to),
        Reply::Download(name, write) => {
            let (sender, body) = Channel::new(4);
            let head = Response::builder().header(header::CONTENT_TYPE, "text/html; charset=utf-8");
            let head = head.header(header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""));
            let _ = answered.send(head.body(Either::Right(body)).map_err(Into::into));
            let mut out = BufWriter::with_capacity(256 << 10, BodyWriter(sender));
            if let Err(error) = write(&mut out).and_then(|()| Ok(out.flush()?)) {
                // The browser then reports a failed download, and keeps no half of a file.
                out.into_parts().0.0.abort(io::Error::other(error));
            }
            return;
        }
    };
    let _ = answered.send(response);
}

struct BodyWriter(Sender<Bytes, io::Error>);

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Handle::current()
            .block_on(self.0.send_data(Bytes::copy_from_slice(bytes)))
            .map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn redirect(to: String) -> Result<Response<Body>> {
    let head = Response::builder().status(StatusCode::SEE_OTHER).header(header::LOCATION, to);
    Ok(head.body(Either::Left(Full::default()))?)
}

fn text(status: StatusCode, media_type: &'static str, body: String) -> Response<Body> {
    let head = Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, format!("{media_type}; charset=utf-8"));
    head.body(Either::Left(body.into())).expect("the header is our own")
}

fn failure(error: &anyhow::Error) -> Response<Body> {
    let problem = Problem::describe(error);
    let status = match problem.kind {
        "notFound" => StatusCode::NOT_FOUND,
        "tooLarge" => StatusCode::PAYLOAD_TOO_LARGE,
        "io" | "unexpected" => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    };
    text(status, "text/html", problem_page(&problem))
}
