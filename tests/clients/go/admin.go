package main

import (
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/rest"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

// step prints what the client made of the answers, or why it failed, and goes on either way.
func step(name string, work func() any) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Printf("%s = failed: %v\n", name, failure)
		}
	}()
	fmt.Printf("%s = %v\n", name, work())
}

func status(err error) any {
	var refusal rest.Error
	if errors.As(err, &refusal) {
		return refusal.Code
	}
	return err
}

func sorted(names []string) []string {
	sort.Strings(names)
	return names
}

// driveAdmin takes the steps of EverydayAdmin.java, as far as this client has them.
func driveAdmin() {
	admin := must(pulsaradmin.NewClient(&pulsaradmin.Config{
		WebServiceURL: *adminURL, TokenFile: *tokenFile, TLSTrustCertsFilePath: *trust,
	}))
	const shop = "acme/shop"
	namespace := *must(utils.GetNamespaceName(shop))
	orders, wide := *must(utils.GetTopicName(shop + "/orders")), *must(utils.GetTopicName(shop + "/wide"))
	namespaces, topics, subscriptions := admin.Namespaces(), admin.Topics(), admin.Subscriptions()
	backlog := func() any { return must(topics.GetStats(orders)).Subscriptions["sub"].MsgBacklog }
	clusters := must(admin.Clusters().List())

	step("cluster", func() any { return must(admin.Clusters().Get(clusters[0])).BrokerServiceURLTls != "" })
	step("brokers", func() any {
		check(admin.Brokers().HealthCheck())
		return len(must(admin.Brokers().GetActiveBrokers(clusters[0])))
	})
	step("tenant", func() any {
		check(admin.Tenants().Create(utils.TenantData{Name: "acme", AdminRoles: []string{"ann"}, AllowedClusters: clusters}))
		return must(admin.Tenants().Get("acme")).AdminRoles
	})
	step("namespace", func() any {
		check(namespaces.CreateNsWithNumBundles(shop, 2))
		return fmt.Sprint(must(namespaces.GetNamespaces("acme")), " ", must(namespaces.GetPolicies(shop)).Bundles.NumBundles)
	})
	step("retention", func() any {
		check(namespaces.SetRetention(shop, utils.NewRetentionPolicies(60, 100)))
		return must(namespaces.GetRetention(shop)).RetentionSizeInMB
	})
	step("ttl", func() any {
		check(namespaces.SetNamespaceMessageTTL(shop, 3600))
		return must(namespaces.GetNamespaceMessageTTL(shop))
	})
	step("grant", func() any {
		check(namespaces.GrantNamespacePermission(namespace, "bob", []utils.AuthAction{"consume"}))
		return must(namespaces.GetNamespacePermissions(namespace))["bob"]
	})
	step("partitions", func() any {
		check(topics.Create(wide, 2))
		check(topics.Update(wide, 3))
		return len(must(topics.GetPartitionedStats(wide, true)).Partitions)
	})
	step("subscription", func() any {
		check(topics.Create(orders, 0))
		check(subscriptions.Create(orders, "sub", utils.Earliest))
		return must(subscriptions.List(orders))
	})
	step("stats", func() any {
		client := must(pulsar.NewClient(pulsar.ClientOptions{
			URL: *url, TLSTrustCertsFilePath: *trust, Authentication: pulsar.NewAuthenticationTokenFromFile(*tokenFile),
		}))
		defer client.Close()
		producer := must(client.CreateProducer(pulsar.ProducerOptions{Topic: orders.String(), DisableBatching: true}))
		for number := range 5 {
			must(producer.Send(context.Background(), &pulsar.ProducerMessage{Payload: fmt.Append(nil, "m", number)}))
		}
		producer.Close()
		return backlog()
	})
	step("internal stats", func() any { return must(topics.GetInternalStats(orders)).NumberOfEntries })
	step("peek", func() any { return string(must(subscriptions.PeekMessages(orders, "sub", 2))[1].Payload) })
	step("get by id", func() any {
		last := must(topics.GetLastMessageID(orders))
		return string(must(subscriptions.GetMessagesByID(orders, last.LedgerID, last.EntryID))[0].Payload)
	})
	step("skip", func() any {
		check(subscriptions.SkipMessages(orders, "sub", 2))
		return backlog()
	})
	step("reset", func() any {
		check(subscriptions.ResetCursorToTimestamp(orders, "sub", 1))
		return backlog()
	})
	step("clear", func() any {
		check(subscriptions.ClearBacklog(orders, "sub"))
		return backlog()
	})
	step("schema", func() any {
		check(admin.Schemas().CreateSchemaByPayload(wide.String(), utils.PostSchemaPayload{SchemaType: "STRING"}))
		return must(admin.Schemas().GetSchemaInfo(wide.String())).Type
	})
	step("mistakes", func() any {
		_, missing := admin.Tenants().Get("nobody")
		return fmt.Sprint(status(missing), status(topics.Create(orders, 0)))
	})
	step("cleanup", func() any {
		check(topics.Unload(orders))
		check(subscriptions.Delete(orders, "sub"))
		check(topics.Delete(orders, true, true))
		check(topics.Delete(wide, true, false))
		check(namespaces.DeleteNamespace(shop))
		check(admin.Tenants().Delete("acme"))
		return sorted(must(admin.Tenants().List()))
	})
}
