//! The kernels that measure a GPU. They are written as PTX, since the instruction that reaches the
//! peak differs with the architecture, and the driver compiles each in milliseconds.

use std::ffi::{CStr, CString};

use crate::profile::Arithmetic::{self, *};

/// `probe` waits for as many cycles of the GPU's clock as its argument says.
pub const WAIT: &CStr = c".version 6.5
.target sm_52
.address_size 64
.visible .entry probe(.param .u64 cycles) {
    .reg .u64 %wanted, %start, %now;
    .reg .pred %more;
    ld.param.u64 %wanted, [cycles];
    mov.u64 %start, %clock64;
AGAIN:
    mov.u64 %now, %clock64;
    sub.u64 %now, %now, %start;
    setp.lt.u64 %more, %now, %wanted;
    @%more bra AGAIN;
    ret;
}";

pub const THREADS: u32 = 256;
/// How often each chain's instruction is repeated in the loop, so that the loop itself costs little.
const UNROLL: usize = 16;

/// A multiply-add of one precision.
pub struct Instruction {
    arithmetic: Arithmetic,
    /// The first architecture that has it, and the first version of PTX.
    since: (u32, &'static str),
    name: &'static str,
    /// The multiply-adds that it does for each warp.
    products: u64,
    form: Form,
}

enum Form {
    /// One register for each operand.
    Scalar,
    /// This many registers for the sum, and for each factor.
    Warp([usize; 3]),
    /// Hopper's own, with factors in shared memory, and these further operands. The older
    /// instructions reach only two thirds of its peak.
    WarpGroup(&'static str),
}

const fn row(
    arithmetic: Arithmetic,
    since: (u32, &'static str),
    name: &'static str,
    products: u64,
    form: Form,
) -> Instruction {
    Instruction { arithmetic, since, name, products, form }
}

/// The fastest of each precision comes first.
#[rustfmt::skip]
const INSTRUCTIONS: &[Instruction] = {
    use Form::*;
    &[
        row(Fp32, (52, "6.5"), "fma.rn.f32", 32, Scalar),
        row(Tf32, (90, "8.0"), "m64n256k8.f32.tf32.tf32", 16 * 256 * 8, WarpGroup(", 1, 1")),
        row(Tf32, (80, "7.0"), "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", 1024, Warp([4, 4, 2])),
        row(Fp16, (90, "8.0"), "m64n256k16.f32.f16.f16", 16 * 256 * 16, WarpGroup(", 1, 1, 0, 0")),
        row(Fp16, (80, "7.0"), "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16", 2048, Warp([2, 4, 2])),
        row(Fp16, (75, "6.5"), "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16", 1024, Warp([2, 2, 1])),
        row(Fp16, (70, "6.5"), "mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16", 4 * 256, Warp([4, 2, 2])),
        row(Fp16, (53, "6.5"), "fma.rn.f16x2", 64, Scalar),
        row(Bf16, (90, "8.0"), "m64n256k16.f32.bf16.bf16", 16 * 256 * 16, WarpGroup(", 1, 1, 0, 0")),
        row(Bf16, (80, "7.0"), "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", 2048, Warp([4, 4, 2])),
        row(Fp8, (90, "8.0"), "m64n256k32.f32.e4m3.e4m3", 16 * 256 * 32, WarpGroup(", 1, 1")),
        row(Fp8, (89, "8.4"), "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32", 4096, Warp([4, 4, 2])),
        row(Int8, (90, "8.0"), "m64n256k32.s32.s8.s8", 16 * 256 * 32, WarpGroup("")),
        row(Int8, (80, "7.0"), "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", 4096, Warp([4, 4, 2])),
        row(Int8, (75, "6.5"), "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32", 1024, Warp([2, 1, 1])),
        row(Int8, (72, "6.5"), "wmma.mma.sync.aligned.row.col.m16n16k16.s32.s8.s8.s32", 4096, Warp([8, 2, 2])),
        row(Int8, (61, "6.5"), "dp4a.s32.s32", 128, Scalar),
    ]
};

/// What a GPU of the architecture `sm` has for `arithmetic`, the fastest first.
pub fn instructions(arithmetic: Arithmetic, sm: u32) -> impl Iterator<Item = &'static Instruction> {
    INSTRUCTIONS.iter().filter(move |row| match row.form {
        _ if row.arithmetic != arithmetic => false,
        Form::WarpGroup(_) => sm == row.since.0,
        _ => sm >= row.since.0,
    })
}

impl Instruction {
    /// The independent sums that hide the instruction's latency, and the registers of each.
    fn chains(&self) -> (usize, usize) {
        match self.form {
            Form::Scalar => (8, 1),
            Form::Warp([sum, ..]) => (4, sum),
            Form::WarpGroup(_) => (1, 128),
        }
    }

    /// The work of one block in one turn of the loop.
    pub fn flops(&self) -> u64 {
        2 * self.products * (UNROLL * self.chains().0) as u64 * u64::from(THREADS / 32)
    }

    fn target(&self) -> String {
        format!(
            "sm_{}{}",
            self.since.0,
            if matches!(self.form, Form::WarpGroup(_)) { "a" } else { "" }
        )
    }

    /// `probe` takes the address of 1 KiB of zeros and a number of turns, each in 64 bits. Its
    /// operands come from there and its sums go there, so that the compiler can drop nothing.
    pub fn ptx(&self) -> CString {
        let (name, (chains, width)) = (self.name, self.chains());
        let list = |register: &str, from: usize, count: usize| {
            let names: Vec<_> = (from..from + count).map(|n| format!("%{register}{n}")).collect();
            format!("{{{}}}", names.join(", "))
        };
        let step = |chain: usize| {
            let sum = list("sum", chain * width, width);
            match self.form {
                Form::Scalar => format!("{name} %sum{chain}, %x0, %x4, %sum{chain};\n"),
                Form::Warp([_, a, b]) => {
                    format!("{name} {sum}, {}, {}, {sum};\n", list("x", 0, a), list("x", 4, b))
                }
                Form::WarpGroup(rest) => {
                    format!("wgmma.mma_async.sync.aligned.{name} {sum}, %tile, %tile, 1{rest};\n")
                }
            }
        };
        let mut body = (0..chains).map(step).collect::<String>().repeat(UNROLL);
        let mut setup = String::new();
        if let Form::WarpGroup(_) = self.form {
            // The descriptor holds an address and two strides, of 128 and 256 bytes, in units of 16.
            setup += ".shared .align 128 .b8 factors[16384];
                .reg .u64 %tile;
                .reg .u32 %at, %base;
                mov.u32 %base, factors;
                mov.u32 %at, %tid.x;
                mad.lo.u32 %at, %at, 16, %base;\n";
            setup.extend((0..4).map(|part| {
                format!("st.shared.v4.b32 [%at+{}], {};\n", part * 4096, list("x", 0, 4))
            }));
            setup += "fence.proxy.async;
                bar.sync 0;
                cvt.u64.u32 %tile, %base;
                and.b64 %tile, %tile, 0x3ffff;
                shr.u64 %tile, %tile, 4;
                or.b64 %tile, %tile, 0x1000080000;\n";
            body = format!(
                "wgmma.fence.sync.aligned;\n{body}wgmma.commit_group.sync.aligned;
                wgmma.wait_group.sync.aligned 0;\n"
            );
        }
        let (version, target, sums) = (self.since.1, self.target(), chains * width);
        let each = |count, line: fn(usize) -> String| (0..count).map(line).collect::<String>();
        let factors = each(6, |n| format!("ld.global.b32 %x{n}, [%zeros+{}];\n", 4 * n));
        let loads = each(sums, |n| format!("ld.global.b32 %sum{n}, [%zeros+{}];\n", 32 + 4 * n));
        let stores = each(sums, |n| format!("st.global.b32 [%zeros+{}], %sum{n};\n", 32 + 4 * n));
        let text = format!(
            ".version {version}
            .target {target}
            .address_size 64
            .visible .entry probe(.param .align 8 .b8 job[16]) .maxntid {THREADS}, 1, 1 {{
                .reg .b32 %x<6>, %sum<{sums}>, %turns;
                .reg .u64 %zeros;
                .reg .pred %more;
                ld.param.u64 %zeros, [job];
                ld.param.u32 %turns, [job+8];
                {factors}{loads}{setup}
            AGAIN:
                {body}
                sub.u32 %turns, %turns, 1;
                setp.ne.u32 %more, %turns, 0;
                @%more bra.uni AGAIN;
                {stores}
                ret;
            }}"
        );
        CString::new(text).expect("it has no zero")
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn each_jetson_is_measured_with_its_own_fastest_instruction() {
        let best = |arithmetic, sm| instructions(arithmetic, sm).next().map(|row| row.since.0);
        let of = |sm| [Fp32, Tf32, Fp16, Int8].map(|arithmetic| best(arithmetic, sm));
        assert_eq!(of(53), [Some(52), None, Some(53), None]);
        assert_eq!(of(62), [Some(52), None, Some(53), Some(61)]);
        assert_eq!(of(72), [Some(52), None, Some(70), Some(72)]);
        assert_eq!(of(87), [Some(52), Some(80), Some(80), Some(80)]);
        assert_eq!([best(Fp16, 90), best(Fp16, 110)], [Some(90), Some(80)]);
    }

    #[test]
    #[ignore = "needs the ptxas of CUDA 12 in PATH"]
    fn each_kernel_assembles_for_its_architecture() {
        let folder = tempfile::tempdir().unwrap();
        let kernels = INSTRUCTIONS.iter().map(|row| (row.name, row.target(), row.ptx()));
        for (name, target, ptx) in kernels.chain([("wait", "sm_52".into(), WAIT.into())]) {
            std::fs::write(folder.path().join("probe.ptx"), ptx.as_bytes()).unwrap();
            let mut ptxas = Command::new("ptxas");
            ptxas.args(["-v", "-arch", &target, "probe.ptx"]).current_dir(folder.path());
            let output = ptxas.output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            let fast = said.contains(" 0 bytes spill stores") && !said.contains("Performance Loss");
            assert!(output.status.success() && fast, "{name}: {said}");
        }
    }
}
