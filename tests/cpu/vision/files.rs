use std::fs;

use nvinfer::vision::{AsFrame, Image, Labels, Palette, PixelFormat};
use nvinfer_testkit::{Outcome, Trial, run_python, trials};

use crate::common::assert_error;
use crate::common::vision::noisy;

pub fn trials() -> Vec<Trial> {
    trials![
        pictures_are_read_as_pillow_reads_them,
        pictures_are_saved_or_refused,
        pictures_in_subfolders_are_listed,
        a_jpeg_that_is_cut_short_is_refused,
        labels_and_colours_are_read
    ]
}

fn pictures_are_read_as_pillow_reads_them() -> Outcome {
    let folder = tempfile::tempdir()?;
    run_python(&["numpy", "PIL"], include_str!("pictures.py"), [folder.path()])?;
    fs::write(folder.path().join("._hidden.jpg"), "")?;
    let paths = Image::list(folder.path())?;
    assert!(paths.len() == 15 && paths.is_sorted(), "{paths:?}");
    for path in paths {
        let (image, expected) =
            (Image::open(&path)?, fs::read(path.with_added_extension("expected"))?);
        let worst = image.bytes().iter().zip(&expected).map(|(a, &b)| a.abs_diff(b)).max();
        // JPEG decoders round differently.
        let tolerance = if path.to_string_lossy().contains("turned") { 3 } else { 0 };
        assert!(
            image.bytes().len() == expected.len() && worst <= Some(tolerance),
            "{path:?}: {worst:?}"
        );
    }
    Ok(())
}

fn pictures_are_saved_or_refused() -> Outcome {
    let (folder, image) = (tempfile::tempdir()?, noisy([6, 4], PixelFormat::Bgra, 3));
    let path = |name| folder.path().join(name);
    for name in ["a.png", "a.bmp", "a.ppm"] {
        image.as_frame().save(path(name))?;
        assert_eq!(Image::open(path(name))?.bytes(), image.as_frame().to_rgb()?.bytes());
    }
    assert_error(image.as_frame().save(path("a.txt")), &["a.txt", ".png"]);
    assert_error(Image::open(path("a.txt")), &["cannot read", "a.txt"]);
    let cut = &fs::read(path("a.png"))?[..60];
    for (name, bytes) in
        [("cut", cut), ("empty", b""), ("text", b"hello"), ("vast", b"P6 32000 32000 255 x")]
    {
        fs::write(path(name), bytes)?;
        assert_error(Image::open(path(name)), &[name, "as a picture"]);
    }
    Ok(())
}

fn pictures_in_subfolders_are_listed() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    for name in ["z.png", "cats/1.jpg", "cats/old.png/2.JPG", "cats/notes.txt", ".cache/3.png"] {
        fs::create_dir_all(path(name).parent().unwrap())?;
        fs::write(path(name), "")?;
    }
    for (link, target) in
        [("cats/loop", ".."), ("gone.png", "nowhere"), ("gone", "nowhere"), ("linked", ".cache")]
    {
        std::os::unix::fs::symlink(target, path(link))?;
    }
    let expected = ["cats/1.jpg", "cats/old.png/2.JPG", "gone.png", "linked/3.png", "z.png"];
    assert_eq!(Image::list(folder.path())?, expected.map(path));
    assert_eq!(Image::list(path(".cache"))?, [path(".cache/3.png")]);
    assert_error(Image::list(path("z.png")), &["cannot list", "z.png"]);
    Ok(())
}

fn a_jpeg_that_is_cut_short_is_refused() -> Outcome {
    const WRITE: &str = "
import io, sys, numpy as np
from PIL import Image
picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 32, 3), 'u1'))
thumbnail = io.BytesIO()
picture.resize((8, 8)).save(thumbnail, 'JPEG')
picture.save(sys.argv[1] + '/plain.jpg', restart_marker_blocks=1)
picture.save(sys.argv[1] + '/progressive.jpg', progressive=True)
picture.save(sys.argv[1] + '/thumbnail.jpg', comment=thumbnail.getvalue())
";
    let folder = tempfile::tempdir()?;
    run_python(&["numpy", "PIL"], WRITE, [folder.path()])?;
    let cut = folder.path().join("cut.jpg");
    for name in ["plain.jpg", "progressive.jpg", "thumbnail.jpg"] {
        let path = folder.path().join(name);
        let (image, file) = (Image::open(&path)?, fs::read(&path)?);
        for length in 2..file.len() {
            fs::write(&cut, &file[..length])?;
            assert_error(Image::open(&cut), &["cut.jpg", "cut short"]);
        }
        // A download that stopped, in a file that had its full size from the start.
        fs::write(&cut, [&file[..file.len() - 100], &[0; 100]].concat())?;
        assert_error(Image::open(&cut), &["cut.jpg", "cut short"]);
        // Phones put a video after the picture.
        fs::write(&path, [&file[..], b"\0\0\0\x18ftypmp42"].concat())?;
        assert_eq!(Image::open(&path)?.bytes(), image.bytes());
    }
    Ok(())
}

fn labels_and_colours_are_read() -> Outcome {
    let folder = tempfile::tempdir()?;
    let file = |text: &str| {
        let path = folder.path().join("file.txt");
        fs::write(&path, text).map(|()| path)
    };
    let labels =
        Labels::open(file("\u{feff}n01440764 tench, Tinca\r\nnightgown long\r\n\r\nVoid\n\n")?)?;
    let names: Vec<_> = (0..5).map(|class| labels.name(class)).collect();
    assert_eq!(names, ["tench, Tinca", "nightgown long", "class 2", "Void", "class 4"]);
    assert_eq!((labels.len(), labels.find("void"), labels.find("cat")), (4, Some(3), None));
    assert_eq!(Labels::open(file("cat\rdog\r")?)?.name(1), "dog");
    assert_error(Labels::open(file(" \n")?), &["empty"]);

    let palette = Palette::open(file("1 2 3\n4.0\t5  6 0\n")?)?.alpha(99);
    let colours = [0, 1, 2, 14].map(|class| palette.color(class));
    assert_eq!(colours, [[1, 2, 3, 99], [4, 5, 6, 0], [128, 128, 0, 99], [192, 128, 128, 99]]);
    assert_error(Palette::open(file("1 2 3\n1 2 300")?), &["line 2", "1 2 300"]);
    Ok(())
}
