#include "net/ip.h"

#include <netinet/in.h>
#include <string.h>

td_ip td_ip_from_bytes(const void *bytes, uint8_t size) {
  td_ip ip = {.size = size};
  memcpy(ip.bytes, bytes, size);
  return ip;
}

td_ip td_ip_of(const struct sockaddr *address) {
  if (address->sa_family == AF_INET)
    return td_ip_from_bytes(&((const struct sockaddr_in *)address)->sin_addr, 4);
  if (address->sa_family != AF_INET6) return (td_ip){0};
  const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
  return IN6_IS_ADDR_V4MAPPED(six) ? td_ip_from_bytes(six->s6_addr + 12, 4)
                                   : td_ip_from_bytes(six, 16);
}

bool td_ip_is_loopback(td_ip ip) {
  if (ip.size == 4) return ip.bytes[0] == IN_LOOPBACKNET;
  return ip.size == 16 && memcmp(ip.bytes, &in6addr_loopback, 16) == 0;
}
