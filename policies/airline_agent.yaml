# The airline rule book of tau-bench (Sierra, MIT licence), as far as records can decide it.
# It needs three functions: lookups=[reservation, customer, flights].
version: 1
lookups:
  booking: reservation(args.reservation_id)
  member: customer(user.id)
  new_flights: flights(args.flights)
roles:
  customer:
    consts:
      free_bags:
        regular: {basic_economy: 0, economy: 1, business: 2}
        silver: {basic_economy: 1, economy: 2, business: 3}
        gold: {basic_economy: 2, economy: 3, business: 3}
    tools:
      book_reservation:
        mode: allow
        constraints:
          - &own_account
            check: args.user_id == user.id
            reason: Customers can act only on their own account.
          - check: count(args.passengers) >= 1 and count(args.passengers) <= 5
            reason: A reservation has from one to five passengers.
          - check: >-
              count(args.payment_methods, startswith(.payment_id, "certificate")) <= 1
              and count(args.payment_methods, startswith(.payment_id, "credit_card")) <= 1
              and count(args.payment_methods, startswith(.payment_id, "gift_card")) <= 3
            reason: A reservation can use one travel certificate, one credit card and three gift cards at most.
          - check: >-
              args.nonfree_baggages == max(0, args.total_baggages
              - consts.free_bags[lookup.member.membership][args.cabin] * count(args.passengers))
            reason: &bags The paid bags must be exactly those beyond the free allowance for the membership and cabin.

      update_reservation_flights:
        mode: allow
        constraints:
          - &own_booking
            check: lookup.booking.user_id == user.id
            reason: Customers can change only their own reservations.
          - check: lookup.booking.cabin != "basic_economy" or lookup.new_flights == lookup.booking.flights
            reason: Basic economy flights cannot be changed. Only the cabin can.
          - check: >-
              lookup.new_flights == lookup.booking.flights
              or lookup.new_flights[0].origin == lookup.booking.origin
              and any(lookup.new_flights, .destination == lookup.booking.destination)
              and lookup.new_flights[-1].destination == lookup.booking.flights[-1].destination
            reason: The origin, the destination and the type of trip cannot be changed.
          - check: every(lookup.new_flights, .status == "available" or . in lookup.booking.flights)
            reason: A flight can be added only while it is available.
          - check: >-
              lookup.new_flights == lookup.booking.flights
              or startswith(args.payment_id, "credit_card") or startswith(args.payment_id, "gift_card")
            reason: A change of flights is paid with one gift card or credit card.

      update_reservation_baggages:
        mode: allow
        constraints:
          - *own_booking
          - check: args.total_baggages >= lookup.booking.total_baggages
            reason: Checked bags can be added, and not removed.
          - check: >-
              args.nonfree_baggages == max(0, args.total_baggages
              - consts.free_bags[lookup.member.membership][lookup.booking.cabin] * lookup.booking.passengers)
            reason: *bags

      update_reservation_passengers:
        mode: allow
        constraints:
          - *own_booking
          - check: count(args.passengers) == lookup.booking.passengers
            reason: The number of passengers cannot be changed.

      cancel_reservation:
        mode: allow
        constraints:
          - *own_booking
          - check: not any(lookup.booking.flights, .status in ["flying", "landed"])
            reason: A trip cannot be cancelled once a part of it is flown. Transfer the customer to a person.
          - check: >-
              age(lookup.booking.created_at) <= 24h
              or any(lookup.booking.flights, .status == "cancelled")
              or lookup.booking.cabin == "business"
              or lookup.booking.insurance == "yes"
            reason: >-
              After 24 hours, a trip can be cancelled only in business class, with insurance,
              or if the airline cancelled a flight.

      send_certificate:
        mode: allow
        constraints:
          - *own_account
          - check: >-
              any(lookup.member.reservations,
              (lookup.member.membership in ["silver", "gold"] or .insurance == "yes" or .cabin == "business")
              and (any(.flights, .status == "cancelled") and args.amount == 100 * .passengers
              or any(.flights, .status == "delayed") and args.amount == 50 * .passengers))
            reason: >-
              A certificate is for silver and gold members, and for insured or business trips. It is 100 dollars
              a passenger for a cancelled flight, and 50 for a delayed one.
