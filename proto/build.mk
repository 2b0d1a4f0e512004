PROTOS := $(wildcard proto/tensord/v1/*.proto proto/tensorflow/*.proto)
GENERATED_HEADERS := $(GEN)/tensord/v1/tensord.pb-c.h $(PROTOS:proto/%.proto=$(GEN)/%.pb.h)
PROTOBUF_C_OBJECTS := $(call objects,$(GEN)/tensord/v1/tensord.pb-c.c)

# protobuf-c would cut a string at its first NUL, so it is told that they are bytes. The two are the
# same on the wire.
$(GEN)/%.pb-c.c $(GEN)/%.pb-c.h: proto/%.proto | packages
	$(call say,PROTO) mkdir -p $(dir $(GEN)/bytes/$*) && \
	  sed -E 's/^( *(repeated )?)string /\1bytes /' $< > $(GEN)/bytes/$*.proto && \
	  protoc-c -I$(GEN)/bytes --c_out=$(GEN) $(GEN)/bytes/$*.proto

$(GEN)/%.pb.h: proto/%.proto | packages
	$(call say,PROTO) protoc -Iproto --nanopb_out=$(GEN) $<

$(PROTOBUF_C_OBJECTS) $(call lto_objects,$(PROTOBUF_C_OBJECTS)): WARNINGS :=
