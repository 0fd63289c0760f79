tensord-cluster.conf(5) "tensord"

# NAME

tensord-cluster.conf - addresses and certificates of a tensord cluster

# DESCRIPTION

Workers and clients read the same INI format. A client finds its file through
*--cluster* or *TENSORD_CLUSTER*, and a worker through its key *cluster*. A
worker dials only the addresses in its own copy, and reads it again on SIGHUP.
Paths are relative to the file.

*tensorctl up* and *tensorctl cert* write this file.

## [cluster]

*ca* = _FILE_
	The certificate of the cluster's CA. It is required, and no other CA is
	trusted.

*revocations* = _FILE_
	The CA's list of revoked certificates.

*certificate* = _FILE_, *key* = _FILE_
	The client's own. Give both or neither. A worker ignores them.

## [worker NAME]

One section for each worker, and at most 1024. The name is that of the worker's
certificate: a letter, then up to 62 letters, digits, "\_", "-" or ".".

*address* = _HOST_:_PORT_
	Where it is dialled. An IPv6 address stands in brackets. A host name is
	resolved at each dial.

# EXAMPLE

```
[cluster]
ca = ca.pem
revocations = ca.crl
certificate = admin.pem
key = admin.key

[worker w0]
address = 10.0.0.5:7000

[worker w1]
address = [2001:db8::7]:7000
```

# SEE ALSO

*tensorctl*(1), *tensord.conf*(5), *tensord*(8)
