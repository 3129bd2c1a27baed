//! What the fuzz targets demand of an import.

use nvinfer_model::{Model, Result};

/// An error must be printable, and a model must survive being saved and loaded.
pub fn check(result: Result<Model>) {
    match result {
        Ok(model) => {
            let bytes = model.to_onnx_bytes().expect("an imported model can be saved");
            let again = Model::from_onnx_bytes(bytes).expect("a saved model can be loaded");
            assert_eq!(again.outputs(), model.outputs());
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
}
