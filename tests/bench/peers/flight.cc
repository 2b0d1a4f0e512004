// DoPut and DoGet on Arrow's C++ library, at both ends. The server keeps the batches that it
// receives, and neither end copies them.
#include <err.h>

#include <cstring>
#include <map>
#include <mutex>

#include <arrow/array.h>
#include <arrow/flight/client.h>
#include <arrow/flight/server.h>
#include <arrow/record_batch.h>

#include "tests/bench/peers/peer.h"

namespace {

using namespace arrow;
using namespace arrow::flight;

// With several batches to a large tensor, the two ends work at the same time.
const size_t LARGEST_BATCH = 1 << 20;

const auto SCHEMA = schema({field("values", float32(), false)});

void check(const Status &status) {
  if (!status.ok()) errx(EXIT_FAILURE, "%s", status.ToString().c_str());
}

template <typename T> T check(arrow::Result<T> result) {
  check(result.status());
  return result.MoveValueUnsafe();
}

class Store : public FlightServerBase {
  Status DoPut(const ServerCallContext &, std::unique_ptr<FlightMessageReader> reader,
               std::unique_ptr<FlightMetadataWriter>) override {
    ARROW_ASSIGN_OR_RAISE(auto batches, reader->ToRecordBatches());
    std::lock_guard held(lock);
    bundles[reader->descriptor().cmd].swap(batches);
    return Status::OK();
  }

  Status DoGet(const ServerCallContext &, const Ticket &ticket,
               std::unique_ptr<FlightDataStream> *out_stream) override {
    std::lock_guard held(lock);
    ARROW_ASSIGN_OR_RAISE(auto reader, RecordBatchReader::Make(bundles[ticket.ticket], SCHEMA));
    *out_stream = std::make_unique<RecordBatchStream>(reader);
    return Status::OK();
  }

  std::mutex lock;
  std::map<std::string, RecordBatchVector> bundles;
};

void serve(uint16_t port) {
  Store store;
  check(store.Init(FlightServerOptions(check(Location::ForGrpcTcp("0.0.0.0", port)))));
  check(store.Serve());
}

void *connect_to(const char *host, uint16_t port) {
  return check(FlightClient::Connect(check(Location::ForGrpcTcp(host, port)))).release();
}

void send_bundle(void *client, const bundle *bundle) {
  auto put = check(
      static_cast<FlightClient *>(client)->DoPut(FlightDescriptor::Command(bundle->name), SCHEMA));
  for (const tensor *tensor = bundle->tensors; tensor < bundle->tensors + bundle->count; tensor++) {
    for (size_t done = 0; done < tensor->size; done += LARGEST_BATCH) {
      size_t size = std::min(tensor->size - done, LARGEST_BATCH);
      auto values = std::make_shared<FloatArray>(size / sizeof(float),
                                                 Buffer::Wrap(tensor->data + done, size));
      check(put.writer->WriteRecordBatch(*RecordBatch::Make(SCHEMA, values->length(), {values})));
    }
  }
  check(put.writer->Close());
}

void fetch_bundle(void *client, const bundle *bundle, uint8_t *buffer, bool is_checked) {
  auto stream = check(static_cast<FlightClient *>(client)->DoGet(Ticket(bundle->name)));
  size_t done = 0;
  for (const auto &batch : check(stream->ToRecordBatches())) {
    size_t size = batch->num_rows() * sizeof(float);
    if (is_checked && done + size <= bundle->size)
      memcpy(buffer + done, batch->column_data(0)->GetValues<float>(1), size);
    done += size;
  }
  if (done != bundle->size) errx(EXIT_FAILURE, "%zu bytes came, not %zu", done, bundle->size);
}

} // namespace

const struct peer peer = {connect_to, send_bundle, fetch_bundle, nullptr, serve};
