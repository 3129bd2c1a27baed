//! Compiles the kernels to the PTX that is committed beside them.

#[path = "../../kernels/stamp.rs"]
mod stamp;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use libloading::Library;

use crate::{conda, shell};

const TOOLKIT: &str = "cudatoolkit=10.2.89";

/// What loads on JetPack 4.6 and a Jetson Nano. That is an sm_53, which NVRTC for x86-64 cannot
/// compile for, but PTX also serves every GPU after its target.
const DIRECTIVES: [&str; 2] = [".version 6.5", ".target sm_52"];

/// Without fused multiply-add, floats round as they do in the kernels' twins.
const OPTIONS: [&CStr; 3] = [c"--gpu-architecture=compute_52", c"--std=c++14", c"--fmad=false"];

/// Compiles kernels/*.cu to kernels/*.ptx with CUDA 10.2's NVRTC. It needs no GPU.
#[derive(clap::Args)]
pub struct Arguments {
    /// The folder with libnvrtc.so.10.2, such as the lib folder of conda-forge's cudatoolkit 10.2.
    /// Without it, that is installed under the target folder, by micromamba or conda.
    nvrtc_dir: Option<PathBuf>,
    /// Write nothing, and fail unless the committed PTX is what the source compiles to.
    #[arg(long)]
    check: bool,
    /// The loader's path has NVRTC already.
    #[arg(long, hide = true)]
    loadable: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if !arguments.loadable {
        let toolkit = || conda::environment(shell::target_dir()?.join("nvrtc"), &[TOOLKIT]);
        let folder = match &arguments.nvrtc_dir {
            Some(folder) => folder.clone(),
            None => toolkit()?.join("lib"),
        };
        // NVRTC opens its builtins by bare name, and the loader reads its path only at the start.
        let mut again = Command::new(std::env::current_exe()?);
        again.args(["ptx", "--loadable"]).args(arguments.check.then_some("--check"));
        print!("{}", shell::output(again.env("LD_LIBRARY_PATH", folder))?);
        return Ok(());
    }
    // SAFETY: this is NVIDIA's library, whose initialisers are harmless.
    let nvrtc = unsafe { Library::new("libnvrtc.so.10.2") }
        .context("cannot load CUDA 10.2's NVRTC: name the folder that has it")?;

    for entry in fs::read_dir(shell::root().join("kernels"))? {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "cu") {
            continue;
        }
        let source = stamp::source(&path)?;
        let ptx = compile(&nvrtc, &source).with_context(|| format!("{}", path.display()))?;
        for directive in DIRECTIVES {
            ensure!(ptx.lines().any(|line| line == directive), "the PTX lacks {directive:?}");
        }
        let code = ptx.lines().filter(|line| !line.is_empty() && !line.starts_with("//"));
        let ptx = code.fold(stamp::stamp(&source) + "\n", |text, line| text + line + "\n");
        let path = path.with_extension("ptx");
        if arguments.check {
            let same = fs::read_to_string(&path).is_ok_and(|committed| committed == ptx);
            ensure!(same, "{} is not what its source compiles to", path.display());
        } else {
            fs::write(&path, ptx)?;
        }
        println!("{} is up to date", path.display());
    }
    Ok(())
}

fn compile(nvrtc: &Library, source: &str) -> Result<String> {
    type Program = *mut c_void;
    type Texts = *const *const c_char;
    type Create = unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> c_int;
    type Compile = unsafe extern "C" fn(Program, c_int, Texts) -> c_int;
    type Get<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;

    let (source, options, mut program) =
        (CString::new(source)?, OPTIONS.map(CStr::as_ptr), null_mut());
    // SAFETY: these are the signatures in NVRTC's manual, and each text gets the room that it asks
    // for. The program is left for the end of the process to free.
    unsafe {
        let create = nvrtc.get::<Create>("nvrtcCreateProgram")?;
        let status = create(&mut program, source.as_ptr(), null(), 0, null(), null());
        ensure!(status == 0, "nvrtcCreateProgram gave {status}");
        let text = |getter: &str| -> Result<String> {
            let mut size = 0;
            nvrtc.get::<Get<usize>>(&*format!("{getter}Size"))?(program, &mut size);
            let mut bytes = vec![0; size + 1];
            nvrtc.get::<Get<u8>>(getter)?(program, bytes.as_mut_ptr());
            Ok(CStr::from_bytes_until_nul(&bytes)?.to_str()?.to_owned())
        };
        let compile = nvrtc.get::<Compile>("nvrtcCompileProgram")?;
        let status = compile(program, options.len() as c_int, options.as_ptr());
        let log = text("nvrtcGetProgramLog")?;
        ensure!(status == 0 && log.trim().is_empty(), "NVRTC gave {status}:\n{log}");
        text("nvrtcGetPTX")
    }
}
