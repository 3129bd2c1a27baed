//! A `log` back end that tests can listen to, thread by thread.

use std::cell::Cell;

use log::{LevelFilter, Log, Metadata, Record};

type Listener = Box<dyn FnMut(&Record)>;

thread_local! {
    static LISTENER: Cell<Option<Listener>> = const { Cell::new(None) };
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        nvinfer_testkit::turns::observe(record);
        // A listener that panics is not put back.
        if let Some(mut listener) = LISTENER.take() {
            listener(record);
            LISTENER.set(Some(listener));
        } else if record.level() <= log::Level::Warn || record.target().starts_with("nvinfer") {
            eprintln!("[{} {}] {}", record.level(), record.target(), record.args());
        }
    }

    fn flush(&self) {}
}

pub fn install() {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(LevelFilter::Trace);
}

/// Gives `listener` what this thread logs during `action`.
pub fn listening<R>(listener: impl FnMut(&Record) + 'static, action: impl FnOnce() -> R) -> R {
    LISTENER.set(Some(Box::new(listener)));
    let result = action();
    LISTENER.set(None);
    result
}

/// Each line that this thread logs during `action`, as `target: message`.
pub fn collect<R>(action: impl FnOnce() -> R) -> (R, Vec<String>) {
    let (sender, receiver) = std::sync::mpsc::channel();
    let send =
        move |record: &Record| drop(sender.send(format!("{}: {}", record.target(), record.args())));
    (listening(send, action), receiver.try_iter().collect())
}
