//! The kernel of `kernels/overlay.cu`, with its struct and its memory.

use super::shapes::Drawing;
use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, Event, Kernel, Module, Staging, Stream, copy, ptx};
use crate::image::frame::Geometry;
use crate::vision::Frame;
use crate::vision::gpu::kernels::{Picture, TILE, tiles};
use crate::vision::gpu::upload::{Lane, Region, Route};

#[repr(C)]
struct Draw {
    frame: Picture,
    shapes: CUdeviceptr,
    bitmaps: CUdeviceptr,
    picture: CUdeviceptr,
    count: i32,
    size: [i32; 2],
    is_nv12: i32,
    to_yuv: [[i32; 3]; 3],
}

/// The GPU is idle between its calls.
pub struct Canvas {
    kernel: Kernel,
    stream: Stream,
    event: Event,
    frame: Lane,
    drawing: Staging,
    picture: Staging,
}

impl Canvas {
    pub fn new(device: Device) -> Result<Self> {
        let _current = device.enter()?;
        let kernel = Module::load(device, ptx::OVERLAY)?.kernel(c"draw")?;
        let (frame, drawing, picture) = Default::default();
        Ok(Canvas {
            kernel,
            stream: Stream::new(device)?,
            event: Event::new(device)?,
            frame,
            drawing,
            picture,
        })
    }

    /// The bytes of `picture`, which is no larger than the frame.
    pub fn draw(&mut self, frame: Frame, drawing: &Drawing, picture: Geometry) -> Result<&[u8]> {
        let _current = self.stream.device().enter()?;
        // SAFETY: this waits, whether or not that fails.
        unsafe { self.enqueue(frame, drawing, picture) }.and(self.stream.synchronize())?;
        Ok(&self.picture.host_bytes()[..picture.span()])
    }

    /// # Safety
    /// `self`, the frame and the drawing are left alone until the stream is done.
    unsafe fn enqueue(&mut self, frame: Frame, drawing: &Drawing, picture: Geometry) -> Result<()> {
        let (device, stream, bytes) = (self.stream.device(), self.stream.get(), picture.span());
        let route = Route { mapped: device.is_integrated(), stream, event: &self.event };
        let (region, mut copies) = (Region::whole(frame.geometry), Vec::new());
        let (Drawing { shapes, bitmaps }, shape_bytes) = (drawing, size_of_val(&*drawing.shapes));
        let address = self.drawing.device(device, shape_bytes + bitmaps.len())?;
        let host = self.picture.host(device, bytes)?.as_ptr();
        let target = if route.mapped {
            device.mapped_address(host)?
        } else {
            self.picture.device(device, bytes)?
        };
        // SAFETY: the last call has waited, each range has the room that was asked for above, and the
        // kernel reads only within the frame and the drawing. The caller keeps those.
        unsafe {
            self.frame.stage(frame, &region, device, &mut copies)?;
            copy::copy_all(frame.geometry.span(), copies);
            let job = Draw {
                frame: self.frame.place_pixels(frame, &region, route)?,
                shapes: address,
                bitmaps: address + shape_bytes as CUdeviceptr,
                picture: target,
                count: shapes.len() as i32,
                size: picture.size().map(|side| side as i32),
                is_nv12: picture.format.is_yuv().into(),
                to_yuv: super::to_yuv(picture.colours),
            };
            stream.upload(job.shapes, shapes.as_ptr().cast(), shape_bytes)?;
            stream.upload(job.bitmaps, bitmaps.as_ptr(), bitmaps.len())?;
            self.kernel.launch(stream, tiles(job.size), TILE, &job)?;
            if route.mapped { Ok(()) } else { stream.download(host, target, bytes) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ptx_takes_this_struct() {
        ptx::assert_takes::<Draw>(ptx::OVERLAY, "draw");
    }
}
