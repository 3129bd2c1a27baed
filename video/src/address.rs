//! The addresses of sources and sinks, and how they are shown.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::error::Checked;

/// It has no `Debug`, since it may hold a password.
#[derive(Clone, PartialEq)]
pub(crate) enum Address {
    File(PathBuf),
    Camera(PathBuf),
    Csi(u8),
    /// The URL has no user or password.
    Rtsp {
        url: String,
        login: Option<[Vec<u8>; 2]>,
    },
    /// The host is empty for any.
    Rtp {
        host: String,
        port: u16,
    },
    Test(String),
    Pipeline(String),
    Display(u8),
}

/// The scheme of a URL, and the rest.
fn split_scheme(text: &[u8]) -> Option<(String, &[u8])> {
    let length = text.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let rest = text[length..].strip_prefix(b"://").filter(|_| length > 0)?;
    Some((String::from_utf8_lossy(&text[..length]).to_ascii_lowercase(), rest))
}

/// The user and password of a URL after its scheme, and the rest. People paste passwords with `@` or
/// `/` in them, so what is no host and port before the first `/` goes on to the first part with an `@`.
fn split_login(rest: &str) -> (Option<&str>, &str) {
    let end = |from: usize| rest[from..].find(['/', '?']).map_or(rest.len(), |at| from + at);
    let authority = &rest[..end(0)];
    let port = authority.rsplit_once(':').map_or("", |(_, port)| port.trim_end_matches(']'));
    let is_only_a_host = !authority.contains('@') && port.bytes().all(|byte| byte.is_ascii_digit());
    match rest.find('@').and_then(|first| rest[..end(first)].rfind('@')) {
        Some(at) if !is_only_a_host => (Some(&rest[..at]), &rest[at + 1..]),
        _ => (None, rest),
    }
}

impl Address {
    pub fn parse(address: &OsStr) -> Checked<Self> {
        let Some((scheme, rest)) = split_scheme(address.as_bytes()) else {
            let is_camera = address.as_bytes().starts_with(b"/dev/video")
                || Path::new(address).starts_with("/dev/v4l");
            return Ok(if is_camera {
                Address::Camera(address.into())
            } else {
                Address::File(address.into())
            });
        };
        let (path, text) = (PathBuf::from(OsStr::from_bytes(rest)), String::from_utf8_lossy(rest));
        let number = || text.parse().map_err(|_| format!("it is not {scheme}://N"));
        Ok(match &*scheme {
            "file" => Address::File(path),
            "v4l2" => Address::Camera(path),
            "csi" => Address::Csi(number()?),
            "display" => Address::Display(number()?),
            "test" => Address::Test(text.into()),
            "gst" => Address::Pipeline(text.into()),
            "rtsp" | "rtsps" => {
                let (login, rest) = split_login(&text);
                let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
                let login = login.map(|login| {
                    <[&str; 2]>::from(login).map(|it| percent_decode_str(it).collect())
                });
                Address::Rtsp { url: format!("{scheme}://{rest}"), login }
            }
            "rtp" => {
                let parts =
                    text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
                let (host, port) = parts.ok_or("it is not rtp://HOST:PORT or rtp://@:PORT")?;
                Address::Rtp { host: host.trim_matches(['@', '[', ']']).to_owned(), port }
            }
            _ => {
                return Err(format!(
                    "{scheme}:// is not supported; a source can be any pipeline, after gst://"
                ));
            }
        })
    }
}

/// An address as messages show it.
pub(crate) fn shown(address: &OsStr) -> String {
    let text = address.to_string_lossy();
    match split_scheme(address.as_bytes()) {
        Some((scheme, _)) if scheme == "gst" => "the pipeline".to_owned(),
        Some((scheme, _)) if scheme != "file" => hide_in_url(&text),
        None if text.to_lowercase().starts_with("rtsp:") => "rtsp:***".to_owned(),
        _ => text.into_owned(),
    }
}

fn hide_in_url(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let (login, rest) = match rest.rsplit_once('@') {
        // The `@` may be in a password that is a parameter.
        Some((before, _)) if before.contains('=') => return format!("{scheme}://***"),
        Some((login, rest)) if !login.is_empty() => ("***@", rest),
        _ => ("", rest),
    };
    // Cheap cameras take the password in the path or the query, under many names.
    let (rest, values) = rest.split_once('=').map_or((rest, ""), |(rest, _)| (rest, "=***"));
    format!("{scheme}://{login}{rest}{values}")
}

/// `text` without the user, the password and the parameters of any URL in it.
///
/// ```
/// let text = nvinfer_video::hide_passwords("lost rtsp://ann:secret@camera/1 again");
/// assert_eq!(text, "lost rtsp://***@camera/1 again");
/// ```
pub fn hide_passwords(text: &str) -> String {
    let hide = |word: &str| {
        let url = word.trim_end();
        hide_in_url(url) + &word[url.len()..]
    };
    text.split_inclusive(char::is_whitespace).map(hide).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_taken_out_of_the_url() {
        for (given, url, login) in [
            ("rtsp://camera/1", "rtsp://camera/1", None),
            ("RTSP://camera:554/a@b", "rtsp://camera:554/a@b", None),
            ("rtsp://ann:s%40cret@camera:554/1", "rtsp://camera:554/1", Some(["ann", "s@cret"])),
            ("rtsp://ann:s@c:t@[::1]/1", "rtsp://[::1]/1", Some(["ann", "s@c:t"])),
            ("rtsp://ann:s@camera/1?u=me@other", "rtsp://camera/1?u=me@other", Some(["ann", "s"])),
            ("rtsp://ann:s?t@camera?u=me@other", "rtsp://camera?u=me@other", Some(["ann", "s?t"])),
            ("rtsp://ann:se/cret@camera", "rtsp://camera", Some(["ann", "se/cret"])),
        ] {
            let expected =
                Address::Rtsp { url: url.into(), login: login.map(|it| it.map(Into::into)) };
            assert!(Address::parse(given.as_ref()) == Ok(expected), "{given}");
        }
    }

    #[test]
    fn no_password_is_shown() {
        for address in [
            "rtsp://ann:secret@camera/1",
            "rtsp://ann:12/secret@camera/1",
            "rtsp://ann:a secret@camera/1",
            "rtsp://camera/user=ann_password=secret_channel=1",
            "rtsp://camera/1?password=a@secret",
            "rtsp:/ann:secret@camera/1",
            "http://camera/video?pwd=secret",
            "gst://rtspsrc user-pw=secret",
        ] {
            assert!(!shown(address.as_ref()).contains("secret"), "{address}");
        }
        assert_eq!(shown("rtp://@:5000".as_ref()), "rtp://@:5000");
        assert_eq!(shown("a=b@c.mp4".as_ref()), "a=b@c.mp4");
    }
}
