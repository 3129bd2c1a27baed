//! Builds that race, die, or run out of disk.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nvinfer::Plan;
use nvinfer_testkit::{Outcome, Trial, skip, trials};

use crate::support::{Folder, Ran};

pub fn tests() -> Vec<Trial> {
    trials![
        eight_processes_fill_a_cache_and_one_dies_writing,
        a_full_disk_costs_no_entry_and_no_build,
        ctrl_c_leaves_no_partial_file,
    ]
}

const SIGINT: i32 = 2;
const SIGXFSZ: i32 = 25;
/// The system kills the process once it has written 2 KiB of a file.
const DIES_WRITING: &str = r#"ulimit -c 0; ulimit -f 4; exec "$0" "$@""#;

fn build(length: usize) -> String {
    format!("build relu.onnx --opt-shape x:0:1x{length}")
}

/// `trt` with the words of `line`, as the `$0` and `$@` of `script`, which `shell` runs.
fn through(shell: &[&str], script: &str, folder: &Folder, line: &str) -> Command {
    let (trt, mut outer) = (folder.command(line), Command::new(shell[0]));
    outer.args(&shell[1..]).args(["-c", script]).arg(trt.get_program()).args(trt.get_args());
    outer.envs(trt.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(folder.path(""));
    outer
}

/// What follows the first dot in the name of each file of `name`, in order.
fn endings(folder: &Folder, name: &str) -> Vec<String> {
    let files = fs::read_dir(folder.path(name)).into_iter().flatten().flatten();
    let names = files.map(|file| file.file_name().to_string_lossy().into_owned());
    let mut endings = Vec::from_iter(names.map(|name| name.split_once('.').unwrap().1.to_owned()));
    endings.sort();
    endings
}

/// Starts `command`, and waits until it has locked an entry, which makes `locks` of them.
fn start_building(mut command: Command, folder: &Folder, locks: usize) -> Outcome<Child> {
    let mut child = command.stderr(Stdio::null()).spawn()?;
    while endings(folder, "cache").iter().filter(|ending| *ending == "lock").count() < locks {
        assert!(child.try_wait()?.is_none(), "it ended before it built");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(child)
}

fn eight_processes_fill_a_cache_and_one_dies_writing() -> Outcome {
    let folder = Folder::building()?;
    // The limit on files would end an emulator as it starts.
    folder.unless_emulated()?;
    let cached =
        |length, out: usize| format!("{} --cache-dir cache -o {out}.engine", build(length));
    folder.trt(&cached(2, 8)).notes(&["built in"]);

    let mut victim =
        start_building(through(&["sh"], DIES_WRITING, &folder, &cached(3, 0)), &folder, 2)?;
    // Four wait for the victim's entry, two want a new one, and one wants the old one.
    let lengths = [3, 3, 3, 3, 4, 4, 2];
    let start = |(out, length)| folder.command(&cached(length, out)).stderr(Stdio::piped()).spawn();
    let others = (1..).zip(lengths).map(start).collect::<Result<Vec<_>, _>>()?;
    assert_eq!(victim.wait()?.signal(), Some(SIGXFSZ));
    let mut built = Vec::new();
    for (other, length) in others.into_iter().zip(lengths) {
        let output = other.wait_with_output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{said}");
        built.extend(said.contains("built in").then_some(length));
    }
    assert_eq!(built, [3, 4]);

    let plan =
        |out: usize| Plan::open(folder.path(&format!("{out}.engine"))).unwrap().as_bytes().to_vec();
    for (a, b) in [(1, 2), (1, 3), (1, 4), (5, 6), (7, 8)] {
        assert!(plan(a) == plan(b), "{a} and {b} differ");
    }
    assert_eq!(
        endings(&folder, "cache"),
        [["engine"; 3], ["engine.json"; 3], ["lock"; 3]].concat()
    );
    folder.trt(&cached(3, 0)).notes(&["from the cache"]);
    Ok(())
}

fn a_full_disk_costs_no_entry_and_no_build() -> Outcome {
    let folder = Folder::building()?;
    fs::create_dir(folder.path("disk"))?;
    // A small disk that only this shell sees.
    let (shell, mount) =
        (["unshare", "--map-root-user", "--mount", "sh"], "mount -t tmpfs -o size=2m none disk");
    if !through(&shell, mount, &folder, "").output().is_ok_and(|output| output.status.success()) {
        return skip("a mount namespace of its own (unshare)");
    }
    let script = format!(
        r#"set -e; {mount}
        build() {{ "$0" build relu.onnx --cache-dir disk/cache --opt-shape "x:0:1x$1" -o "$2" 2>&1; }}
        build 2 disk/old.engine
        cp disk/old.engine before.engine
        cat /dev/zero > disk/filler.bin 2> /dev/null || truncate -s -4096 disk/filler.bin
        build 3 new.engine
        build 2 again.engine
        build 3 disk/old.engine || echo refused
        cp -r disk full
        rm disk/filler.bin
        build 3 new.engine
        build 3 new.engine"#
    );
    let ran = Ran::of(&mut through(&shell, &script, &folder, "")).succeeds();
    let mut said = ran.stdout.as_str();
    for words in [
        "built in",
        "not cached",
        "No space left",
        "built in",
        "from the cache",
        "cannot write disk/old.engine",
        "refused",
        "built in",
        "from the cache",
    ] {
        said = said.split_once(words).unwrap_or_else(|| panic!("{words:?}: {}", ran.stdout)).1;
    }
    assert_eq!(endings(&folder, "full/cache"), ["engine", "engine.json", "lock", "lock"]);
    let kept = Plan::open(folder.path("full/old.engine"))?;
    assert!(
        kept.metadata().is_some() && kept.as_bytes() == fs::read(folder.path("before.engine"))?
    );
    Ok(())
}

fn ctrl_c_leaves_no_partial_file() -> Outcome {
    let folder = Folder::building()?;
    fs::create_dir(folder.path("out"))?;
    folder.trt(&format!("{} -o out/a.engine", build(2))).succeeds();
    let before = fs::read(folder.path("out/a.engine"))?;
    let assert_untouched = || -> Outcome {
        assert_eq!(endings(&folder, "out"), ["engine", "engine.json"]);
        assert!(Plan::open(folder.path("out/a.engine"))?.as_bytes() == before);
        Ok(())
    };

    // A signal that is sure to come in the middle of the write. Like Ctrl-C, it runs no destructor.
    let line = format!("{} -o out/a.engine", build(3));
    assert_eq!(
        through(&["sh"], DIES_WRITING, &folder, &line).output()?.status.signal(),
        Some(SIGXFSZ)
    );
    assert_untouched()?;

    let mut building =
        start_building(folder.command(&format!("{line} --cache-dir cache")), &folder, 1)?;
    Command::new("sh").args(["-c", &format!("kill -INT {}", building.id())]).status()?;
    if building.wait()?.signal() != Some(SIGINT) {
        return skip("a build that lasts until SIGINT comes, and a parent that does not ignore it");
    }
    assert_eq!(endings(&folder, "cache"), ["lock"]);
    assert_untouched()
}
