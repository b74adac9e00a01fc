// Makes rdma_connect wait until something listens on its port.
//
// With -R, perftest's server listens a second time after it has told the client to go on, and the
// client's connection is rejected if it comes first.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include <cstdlib>
#include <string>

extern "C" int rdma_connect(rdma_cm_id *id, rdma_conn_param *parameters) {
  const std::string port = std::to_string(ntohs(id->route.addr.dst_sin.sin_port));
  const std::string wait =
      "until rdma resource show cm_id | grep -q 'LISTEN.*:" + port + "'; do sleep 0.02; done";
  if (system(wait.c_str()) != 0) return -1;
  return reinterpret_cast<decltype(&rdma_connect)>(dlsym(RTLD_NEXT, "rdma_connect"))(id, parameters);
}
