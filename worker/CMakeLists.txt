weft_library(weft_stage
  SOURCES
    experts/cpu_experts.cc
    experts/expert_client.cc
    experts/expert_server.cc
    experts/held_experts.cc
    shard_options.cc
    stage/angles.cc
    stage/attention.cc
    stage/blocks.cc
    stage/delta_net.cc
    stage/embedder.cc
    stage/head.cc
    stage/mixer.cc
    stage/mixture.cc
    stage/sampler.cc
    stage/slots.cc
    stage/stage.cc
    stage/step.cc
    step_loop.cc
    weights/derived_tensor.cc
    weights/weight_loader.cc
    weights/weight_shelf.cc
  PUBLIC weft_proto weft_quant weft_spec
  PRIVATE PkgConfig::xxhash)

weft_library(weft_weights
  SOURCES
    weights/assigned_tensors.cc
    weights/cache_claim.cc
    weights/cache_entry.cc
    weights/checked_model.cc
    weights/fetched_tensors.cc
    weights/piece_cache.cc
    weights/tensors_client.cc
  PUBLIC weft_rpc weft_spec
  PRIVATE PkgConfig::xxhash)

weft_library(weft_worker
  SOURCES
    assignment.cc
    device/device.cc
    draft/draft_model.cc
    link/grpc_link.cc
    link/nccl_host.cc
    measure/link_probe.cc
    measure/speed.cc
    shard_links.cc
    shard_runner.cc
    worker.cc
  PUBLIC weft_kernels weft_rpc weft_stage weft_weights)

add_library(weft_nccl_link OBJECT
  link/nccl/communicator.cc
  link/nccl/library.cc
  link/nccl/nccl_link.cc
  link/nccl/network.cc
  link/nccl/set_up.cc
  link/nccl/transfers.cc
  link/nccl/vote.cc)
target_link_libraries(weft_nccl_link PUBLIC ${CMAKE_DL_LIBS})

# A program links one of these two. The first includes no CUDA header, so it goes with either the
# real kernels or the emulated ones.
add_library(weft_cuda_device OBJECT device/cuda_device.cc)
target_link_libraries(weft_cuda_device PUBLIC weft_nccl_link $<TARGET_OBJECTS:weft_nccl_link>)
add_library(weft_no_cuda_device OBJECT device/no_cuda.cc)
foreach(target weft_nccl_link weft_cuda_device weft_no_cuda_device)
  set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  target_link_libraries(${target} PUBLIC weft_worker)
endforeach()
