//! An RTSP camera on loopback, from GStreamer's own server. It runs in a process of its own, so that
//! stopping it is as sudden as a real loss.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::ptr::null;
use std::{env, io, thread};

use libloading::Library;

use crate::{Outcome, skip};

const LIBRARY: &str = "libgstrtspserver-1.0.so.0";
const PORT: &str = "NVINFER_TEST_RTSP_PORT";

/// The password of the user `ann`, as it is written in a URL.
pub const PASSWORD: &str = "s3cr%40t";

/// It serves a red picture of 320x240 at `/1`, until it is dropped.
#[derive(Debug)]
pub struct Camera {
    process: Child,
    /// The one that it listens on.
    pub port: u16,
}

impl Camera {
    /// Starts one on `port`, or with 0 on a free one. The program's `main` calls [`serve_if_asked`].
    pub fn start(port: u16) -> Outcome<Self> {
        // SAFETY: this is the system's library, and it stays loaded.
        let Ok(library) = (unsafe { Library::new(LIBRARY) }) else { return skip(LIBRARY) };
        std::mem::forget(library);
        let mut server = Command::new(env::current_exe()?);
        let mut process = server
            .env(PORT, port.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.take().expect("it is piped")).read_line(&mut line)?;
        Ok(Camera { process, port: line.trim().parse()? })
    }

    /// Its URL, with this password.
    pub fn url(&self, password: &str) -> String {
        format!("rtsp://ann:{password}@127.0.0.1:{}/1", self.port)
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("the server is our child");
    }
}

/// In the process of a [`Camera`], this serves and never returns.
pub fn serve_if_asked() {
    const STRING: usize = 16 << 2;
    const BOOLEAN: usize = 5 << 2;
    type Object = *const c_void;
    let Ok(port) = env::var(PORT) else { return };
    let port = CString::new(port).expect("it is a number");
    let launch = c"videotestsrc is-live=true pattern=red ! video/x-raw,format=I420,width=320,height=240,framerate=15/1 \
                   ! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=5 ! rtph264pay name=pay0";
    // It ends with the test, even if that is killed.
    thread::spawn(|| std::process::exit(io::stdin().lines().count() as i32));

    // SAFETY: each call has the arguments of GStreamer's headers, which are all pointers or integers.
    // On x86-64 and aarch64 Linux, those are passed alike whether or not a function is variadic.
    unsafe {
        let library = Library::new(LIBRARY).expect("the test has loaded it");
        let call = |name: &str| {
            *library.get::<unsafe extern "C" fn(Object, ...) -> Object>(name).expect(name)
        };
        let (none, text) = (null::<c_void>(), |text: *const c_char| text.cast::<c_void>());
        call("gst_init")(none, none);
        let [server, factory, auth] =
            ["gst_rtsp_server_new", "gst_rtsp_media_factory_new", "gst_rtsp_auth_new"]
                .map(|name| call(name)(none));
        call("gst_rtsp_server_set_address")(server, c"127.0.0.1".as_ptr());
        call("gst_rtsp_server_set_service")(server, port.as_ptr());
        call("gst_rtsp_media_factory_set_launch")(factory, launch.as_ptr());
        let (role, access, construct) = (
            c"user".as_ptr(),
            c"media.factory.access".as_ptr(),
            c"media.factory.construct".as_ptr(),
        );
        call("gst_rtsp_media_factory_add_role")(
            factory, role, access, BOOLEAN, 1, construct, BOOLEAN, 1, none,
        );
        let token =
            call("gst_rtsp_token_new")(text(c"media.factory.role".as_ptr()), STRING, role, none);
        let login = call("gst_rtsp_auth_make_basic")(text(c"ann".as_ptr()), c"s3cr@t".as_ptr());
        call("gst_rtsp_auth_add_basic")(auth, login, token);
        call("gst_rtsp_server_set_auth")(server, auth);
        call("gst_rtsp_mount_points_add_factory")(
            call("gst_rtsp_server_get_mount_points")(server),
            c"/1".as_ptr(),
            factory,
        );
        call("gst_rtsp_server_attach")(server, none);
        println!("{}", call("gst_rtsp_server_get_bound_port")(server).addr() as c_int);
        call("g_main_loop_run")(call("g_main_loop_new")(none, 0));
    }
}
