//! The names and colours of classes, in jetson-inference's files.

use std::borrow::Cow;
use std::path::Path;

use crate::error::{Error, Result};
use crate::files;

/// The lines of a text file, without a byte-order mark, outer spaces, or blank lines at the end.
fn lines(path: &Path, expected: &'static str) -> Result<Vec<String>> {
    let bytes = files::read(path)?;
    // A carriage return alone ends a line too.
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    let text = text.trim_start_matches('\u{feff}').trim_end();
    let reason = match text {
        "" => "it is empty",
        _ if text.contains('\0') => "it is not UTF-8 text",
        _ => return Ok(text.lines().map(|line| line.trim().to_owned()).collect()),
    };
    Err(Error::File { path: path.to_owned(), expected, reason: reason.to_owned() })
}

/// The names of the COCO data set's categories, by their ids.
const COCO: &str = "\
    ,person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,\
    stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,\
    backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,\
    baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,\
    knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,\
    chair,couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,\
    cell phone,microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,\
    hair drier,toothbrush";

/// The names of a network's classes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Vec<String>);

impl Labels {
    /// Reads a file with one name on each line. A WordNet id before it, like `n01440764`, is dropped.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let is_id = |word: &str| {
            word.len() == 9
                && word.starts_with('n')
                && word[1..].bytes().all(|b| b.is_ascii_digit())
        };
        let lines = lines(path.as_ref(), "a list of labels")?;
        let names = lines.iter().map(|line| match line.split_once([' ', '\t']) {
            Some((id, name)) if is_id(id) => name.trim_start(),
            _ => line,
        });
        Ok(names.collect())
    }

    /// COCO's 80 classes, as the YOLOs and RT-DETR number them.
    pub fn coco() -> Self {
        COCO.split(',').filter(|name| !name.is_empty()).collect()
    }

    /// The same by COCO's own ids, which start at 1 and have gaps, as in DETR and the SSDs.
    pub fn coco_by_id() -> Self {
        COCO.split(',').collect()
    }

    /// The name of `class`, or `class 7` if it has none.
    pub fn name(&self, class: usize) -> Cow<'_, str> {
        match self.0.get(class).filter(|name| !name.is_empty()) {
            Some(name) => name.into(),
            None => format!("class {class}").into(),
        }
    }

    /// The first class that has this name, in any case.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|known| known.eq_ignore_ascii_case(name))
    }

    /// The number of names.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<S: Into<String>> FromIterator<S> for Labels {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        Labels(names.into_iter().map(Into::into).collect())
    }
}

/// The colours of a network's classes, and how strongly an overlay shows them.
///
/// Classes that are given no colour get those of PASCAL VOC, after its black, as in jetson-inference.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Palette {
    colours: Vec<[u8; 4]>,
    alpha: u8,
}

impl Default for Palette {
    fn default() -> Self {
        Palette::new([])
    }
}

impl Palette {
    /// Red, green, blue and alpha for each class. An alpha of 255 stands for [`Palette::alpha`].
    pub fn new(colours: impl Into<Vec<[u8; 4]>>) -> Self {
        Palette { colours: colours.into(), alpha: 150 }
    }

    /// Reads a file with `R G B` or `R G B A` on each line, each from 0 to 255.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, expected) = (path.as_ref(), "a list of colours");
        let byte = |word: &str| {
            word.parse()
                .ok()
                .filter(|value| (0.0..=255.0).contains(value))
                .map(|v: f32| v.round() as u8)
        };
        let colour = |(index, line): (usize, &String)| {
            let words = line.split([' ', '\t', ',']).filter(|word| !word.is_empty());
            match words.map(byte).collect::<Option<Vec<u8>>>().as_deref() {
                Some(&[red, green, blue]) => Ok([red, green, blue, 255]),
                Some(&[red, green, blue, alpha]) => Ok([red, green, blue, alpha]),
                _ => Err(Error::File {
                    path: path.to_owned(),
                    expected,
                    reason: format!(
                        "line {} is {line:?}, not 3 or 4 numbers from 0 to 255",
                        index + 1
                    ),
                }),
            }
        };
        let colours: Result<Vec<_>> =
            lines(path, expected)?.iter().enumerate().map(colour).collect();
        colours.map(Palette::new)
    }

    /// The alpha of the classes that have none of their own. The default is 150.
    pub fn alpha(self, alpha: u8) -> Self {
        Palette { alpha, ..self }
    }

    /// The red, green, blue and alpha of `class`.
    pub fn color(&self, class: usize) -> [u8; 4] {
        match self.colours.get(class) {
            Some(&[red, green, blue, 255]) => [red, green, blue, self.alpha],
            Some(&colour) => colour,
            None => {
                // The number's bits are dealt to the three channels in turn, from the top bit down.
                let bit = |place: usize| (class.wrapping_add(1) >> place & 1) as u8;
                let channel =
                    |first: usize| (0..8_usize).map(|i| bit(first + 3 * i) << (7 - i)).sum();
                [channel(0), channel(1), channel(2), self.alpha]
            }
        }
    }
}
