use std::fs;

use nvinfer_model::{DataType, Tensor, TensorInfo, bf16, npy};
use nvinfer_testkit::{Outcome, Trial, run_python, trials};
use tempfile::TempDir;

use crate::support::*;

pub fn all() -> Vec<Trial> {
    trials![
        numpy_and_this_crate_read_each_other,
        bad_arrays_say_what_is_wrong,
        entries_that_are_no_tensors_are_left_out
    ]
}

const WRITE: &str = "
import sys, numpy as np
a = np.arange(24).reshape(2, 3, 4)
arrays = {t: a.astype(t) for t in 'f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 >f4 >i8'.split()}
np.savez_compressed(sys.argv[1] + '/a.npz', **arrays, both=np.asfortranarray(a.astype('>i2')))
np.save(sys.argv[1] + '/fortran.npy', np.asfortranarray(a.astype('f4')))
np.save(sys.argv[1] + '/text.npy', np.array(['a']))
np.save(sys.argv[1] + '/records.npy', np.zeros(2, [('a', 'f4')]))
";

const READ: &str = "
import sys, numpy as np
for name, a in np.load(sys.argv[1] + '/b.npz').items():
    print(name, a.dtype, a.shape, a.tolist())
print(np.load(sys.argv[1] + '/b.npy').tolist())
";

fn numpy_and_this_crate_read_each_other() -> Outcome {
    let folder = TempDir::new()?;
    let file = |name| folder.path().join(name);
    run_python(&["numpy"], WRITE, [folder.path()])?;
    let expected = Tensor::new([2, 3, 4], (0..24_i64).collect())?;
    let arrays = npy::read_npz(file("a.npz"))?;
    assert_eq!((arrays.len(), arrays[0].1.data_type()), (14, DataType::F16));
    for (name, tensor) in arrays {
        assert_eq!(tensor.cast(DataType::I64)?, expected, "{name}");
    }
    assert_eq!(npy::read(file("fortran.npy"))?, expected.cast(DataType::F32)?);
    assert_error(npy::read(file("text.npy")), "no tensor type");
    assert_error(npy::read(file("records.npy")), "records");

    let (flag, empty) = (Tensor::scalar(true), Tensor::new([0, 2], Vec::<f32>::new())?);
    npy::write_npz(file("b.npz"), [("in/flag:0", &flag), ("empty", &empty)])?;
    npy::write(file("b.npy"), &Tensor::vector(vec![1.5_f32]))?;
    let printed = run_python(&["numpy"], READ, [folder.path()])?;
    assert_eq!(printed, "in/flag:0 bool () True\nempty float32 (0, 2) []\n[1.5]\n");
    Ok(())
}

fn bad_arrays_say_what_is_wrong() -> Outcome {
    let folder = TempDir::new()?;
    let (one, many) = (folder.path().join("a.npy"), folder.path().join("a.npz"));
    let tensor = noise(&[2, 3], 0);
    assert_error(npy::write(&one, &Tensor::scalar(bf16::ONE)), "NumPy has no bf16");
    assert_error(npy::write_npz(&many, [("a", &tensor), ("a", &tensor)]), "two tensors");
    assert_eq!(fs::read_dir(folder.path())?.count(), 0);
    npy::write(&one, &tensor)?;
    npy::write_npz(&many, [("a", &tensor)])?;
    assert_eq!(npy::read(&one)?, tensor);
    assert_error(npy::read(&many), "a zip archive");
    assert_error(npy::read_npz(&one), "it is a .npy file");
    let (array, archive) = (fs::read(&one)?, fs::read(&many)?);
    for length in 0..array.len() {
        fs::write(&one, &array[..length])?;
        assert_error(npy::read(&one), "is not a NumPy .npy file");
    }
    fs::write(&many, &archive[..archive.len() - 30])?;
    assert_error(npy::read_npz(&many), "truncated");
    Ok(())
}

fn entries_that_are_no_tensors_are_left_out() -> Outcome {
    const WRITE: &str = "
import sys, zipfile, numpy as np
others = dict(note='cat.jpg', raw=b'a', meta={'a': 1}, day=np.datetime64('2020-01-01'), pairs=np.zeros(2, [('a', 'f4')]))
np.savez(sys.argv[1] + '/a.npz', **others, x=np.arange(2, dtype='f4'))
zipfile.ZipFile(sys.argv[1] + '/a.npz', 'a').writestr('README.txt', 'hello')
np.savez(sys.argv[1] + '/text.npz', note='cat.jpg')
";
    let folder = TempDir::new()?;
    let file = |name| folder.path().join(name);
    run_python(&["numpy"], WRITE, [folder.path()])?;
    let arrays = [("x".to_owned(), Tensor::vector(vec![0f32, 1.0]))];
    assert_eq!(npy::read_npz(file("a.npz"))?, arrays);
    let read_for =
        |name| npy::read_npz_for(file("a.npz"), &[TensorInfo::new(name, DataType::F32, None)]);
    assert_eq!(read_for("x")?, arrays);
    assert_error(read_for("meta"), "in entry \"meta\", it holds");
    assert_error(npy::read_npz(file("text.npz")), "in entry \"note\", it holds");
    Ok(())
}
