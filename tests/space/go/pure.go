package main

var chainsThroughC []func()

func workInC() {}
