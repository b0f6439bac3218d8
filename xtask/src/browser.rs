//! `cargo xtask browser`: runs the wgpu plugin's `browser` example in headless Chromium, on its
//! software WebGPU adapter.
//!
//! It needs Rust's standard library for wasm32, and `chromium` on `PATH` or named by `CHROMIUM`.
//! Unless the lock file's version of `wasm-bindgen` is on `PATH`, it builds that under `target`.

use crate::{cross, onnx_sample, shell};
use anyhow::{Context, Result, bail};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, sync::mpsc, thread, time::Duration};

const PATIENCE: Duration = Duration::from_secs(300);

const CHROMIUM_FLAGS: &str = "--headless --no-first-run --disable-quic --disable-sync \
    --disable-background-networking --disable-component-update --enable-logging=stderr \
    --enable-unsafe-webgpu --use-webgpu-adapter=swiftshader --disable-gpu-watchdog";

/// It posts what the example returned, or threw.
const PAGE: &str = r#"<!doctype html>
<script type="module">
  const report = (path, text) => fetch(path, { method: "POST", body: String(text) });
  // A panic in a task of its own rejects no promise that is awaited here.
  addEventListener("error", (event) => report("/failed", event.error?.stack ?? event.message));
  try {
    const example = await import("./browser.js");
    await example.default();
    const model = await (await fetch("./model.onnx")).arrayBuffer();
    await report("/passed", await example.run(new Uint8Array(model)));
  } catch (error) {
    await report("/failed", error.stack ?? error);
  }
</script>
"#;

/// What the page reported: the example's output, or its failure.
type Outcome = Result<String, String>;

pub fn run(args: &[String]) -> Result<()> {
    if let Some(argument) = args.first() {
        bail!("`browser` takes no argument, but got `{argument}`");
    }
    let scratch = tempfile::tempdir()?;
    let site = scratch.path().join("site");
    build_site(&site)?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = format!("http://{}/", listener.local_addr()?);
    let (sender, outcomes) = mpsc::channel();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (site, sender) = (site.clone(), sender.clone());
            // Chromium opens spare connections and leaves them silent.
            thread::spawn(move || serve(&stream, &site, &sender));
        }
    });

    let log = scratch.path().join("chromium.log");
    let mut chromium = start_chromium(&address, &scratch.path().join("profile"), &log)?;
    let outcome = await_outcome(&outcomes, &mut chromium);
    chromium.kill().and_then(|()| chromium.wait())?;
    match outcome {
        Ok(output) => println!("{output}"),
        Err(failure) => {
            let log = fs::read_to_string(log)?;
            // With no desktop, most of the log is about D-Bus.
            let log: Vec<_> = log.lines().filter(|line| !line.contains("dbus/")).collect();
            bail!("{failure}\nChromium's log:\n{}", log.join("\n"))
        }
    }
    Ok(())
}

fn build_site(site: &Path) -> Result<()> {
    cross::require_std(cross::WASM)?;
    let build = format!(
        "build --package tensorport-wgpu --example browser --target {}",
        cross::WASM
    );
    shell::run(&mut shell::cargo(&build))?;
    let target = shell::target();
    let module = target.join(cross::WASM).join("debug/examples/browser.wasm");
    let mut bindgen = Command::new(wasm_bindgen(&target)?);
    shell::run(
        bindgen
            .args(["--target", "web", "--out-dir"])
            .arg(site)
            .arg(module),
    )?;
    fs::write(site.join("model.onnx"), onnx_sample::model())?;
    Ok(fs::write(site.join("index.html"), PAGE)?)
}

/// The program must have exactly the version of the crate.
fn wasm_bindgen(target: &Path) -> Result<PathBuf> {
    let package = shell::output(&mut shell::cargo("pkgid wasm-bindgen"))?;
    let (_, version) = package
        .trim()
        .rsplit_once('@')
        .context("wasm-bindgen has no version")?;
    let installed = Command::new("wasm-bindgen").arg("--version").output();
    let wanted = format!("wasm-bindgen {version}");
    if installed.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).trim() == wanted) {
        return Ok("wasm-bindgen".into());
    }
    let tools = target.join("tools");
    let install = format!("install wasm-bindgen-cli@{version} --debug --bin wasm-bindgen");
    shell::run(shell::cargo(&install).arg("--root").arg(&tools))?;
    Ok(tools.join("bin/wasm-bindgen"))
}

fn start_chromium(address: &str, profile: &Path, log: &Path) -> Result<Child> {
    let mut chromium = Command::new(env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    fs::create_dir(profile)?;
    chromium.args(CHROMIUM_FLAGS.split_whitespace());
    chromium.arg(format!("--user-data-dir={}", profile.display()));
    // Chromium's sandbox refuses to run as root. The new folder's owner is this user.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&fs::metadata(profile)?) == 0 {
        chromium.arg("--no-sandbox");
    }
    chromium
        .arg(address)
        .stdout(Stdio::null())
        .stderr(fs::File::create(log)?);
    chromium
        .spawn()
        .context("cannot start Chromium; install it, or set CHROMIUM to its path")
}

fn await_outcome(outcomes: &mpsc::Receiver<Outcome>, chromium: &mut Child) -> Outcome {
    for _ in 0..PATIENCE.as_secs() {
        if let Ok(outcome) = outcomes.recv_timeout(Duration::from_secs(1)) {
            return outcome;
        }
        if let Ok(Some(status)) = chromium.try_wait() {
            return Err(format!("Chromium ended before the page reported: {status}"));
        }
    }
    Err(format!("the page reported nothing in {PATIENCE:?}"))
}

/// Answers one request, for one of the site's files or with the page's report.
fn serve(mut stream: &TcpStream, site: &Path, outcomes: &mpsc::Sender<Outcome>) -> Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head
        .first()
        .and_then(|line| line.split(' ').nth(1))
        .context("no request")?;
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut text = String::new();
    reader.take(length.unwrap_or(0)).read_to_string(&mut text)?;

    let file = |name: &str, kind| fs::read(site.join(name)).map(|body| ("200 OK", kind, body));
    let (status, kind, body) = match path {
        "/" => file("index.html", "text/html")?,
        "/browser.js" => file("browser.js", "text/javascript")?,
        "/browser_bg.wasm" => file("browser_bg.wasm", "application/wasm")?,
        "/model.onnx" => file("model.onnx", "application/octet-stream")?,
        "/passed" => return Ok(outcomes.send(Ok(text))?),
        "/failed" => return Ok(outcomes.send(Err(text))?),
        _ => ("404 Not Found", "text/plain", Vec::new()),
    };
    write!(stream, "HTTP/1.0 {status}\r\nContent-Type: {kind}\r\n\r\n")?;
    Ok(stream.write_all(&body)?)
}
