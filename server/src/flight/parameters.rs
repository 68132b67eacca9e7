//! The parameters that a client uploads: a column for each, and a row for each run.

use std::panic::AssertUnwindSafe;

use arrow::array::RecordBatch;
use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use sandbar_common::{Result, bail};
use tonic::Status;

use super::malformed;
use crate::net::MAX_REQUEST_SIZE;

/// Empty if nothing is bound, for which drivers send no batch, or one without columns.
pub async fn read(
    first: FlightData,
    rest: impl Stream<Item = Result<FlightData, Status>> + Unpin,
) -> Result<Vec<RecordBatch>> {
    let mut upload = stream::iter([Ok(first)]).chain(rest);
    let (mut messages, mut size) = (Vec::new(), 0);
    while let Some(message) = upload.try_next().await.map_err(malformed)? {
        size += message.encoded_len();
        if size > MAX_REQUEST_SIZE {
            bail!(
                InvalidArguments,
                "The parameters are over the {} MB limit",
                MAX_REQUEST_SIZE >> 20
            );
        } else if !message.data_header.is_empty() {
            messages.push(message);
        }
    }
    // Arrow's reader panics where a message's header does not fit its body.
    let decoded = AssertUnwindSafe(decode(messages)).catch_unwind().await;
    decoded.unwrap_or_else(|_| Err(malformed("the parameters' Arrow data is corrupt")))
}

async fn decode(messages: Vec<FlightData>) -> Result<Vec<RecordBatch>> {
    let mut decoder = FlightRecordBatchStream::new_from_flight_data(stream::iter(messages).map(Ok));
    let mut batches: Vec<_> = (&mut decoder).try_collect().await.map_err(malformed)?;
    match decoder.schema() {
        // A schema without rows is zero runs, which is not the same as no parameters.
        Some(schema) if !schema.fields().is_empty() => {
            batches.push(RecordBatch::new_empty(schema.clone()))
        }
        _ => batches.clear(),
    }
    Ok(batches)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array};
    use arrow_flight::utils::batches_to_flight_data;
    use sandbar_common::ErrorCode;

    use super::*;

    #[tokio::test]
    async fn a_batch_that_is_cut_short_is_an_error() {
        let values: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3]));
        let batch = RecordBatch::try_from_iter([("a", values)]).unwrap();
        let mut messages = batches_to_flight_data(&batch.schema(), vec![batch.clone()]).unwrap();
        let upload = |messages: Vec<_>| read(FlightData::new(), stream::iter(messages).map(Ok));
        assert_eq!(upload(messages.clone()).await.unwrap()[0], batch);
        messages[1].data_body.truncate(8);
        assert_eq!(
            upload(messages).await.unwrap_err().code(),
            ErrorCode::InvalidArguments
        );
    }
}
