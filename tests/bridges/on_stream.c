// Lets XLA's CPU runtime call a handler that was made for CUDA, by giving it a stream and a card.

#include <stdint.h>

#include "xla/ffi/api/c_api.h"

XLA_FFI_Handler* handler;
long stream;

static XLA_FFI_Error* get_stream(XLA_FFI_Stream_Get_Args* args) {
  args->stream = (void*)stream;
  return 0;
}

static XLA_FFI_Error* get_ordinal(XLA_FFI_DeviceOrdinal_Get_Args* args) {
  args->device_ordinal = 1;
  return 0;
}

XLA_FFI_Error* on_stream(XLA_FFI_CallFrame* given) {
  if (given->extension_start) return handler(given);
  XLA_FFI_Api api = *given->api;
  XLA_FFI_CallFrame frame = *given;
  api.XLA_FFI_Stream_Get = get_stream;
  api.XLA_FFI_DeviceOrdinal_Get = get_ordinal;
  frame.api = &api;
  return handler(&frame);
}
