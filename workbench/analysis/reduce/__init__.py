"""Turns the collector's raw records into events: captures, graphs, prologues, dropped launches and dead pointers."""
